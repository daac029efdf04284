package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/qssfs/qssfs/internal/store"
)

func (fs *filesystem) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = fs.handles.add(&handle{})
	return fuse.OK
}

func (fs *filesystem) ReleaseDir(in *fuse.ReleaseIn) { fs.handles.remove(in.Fh) }

func (fs *filesystem) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.status(&in.InHeader, fs.store.Sync())
}

func (fs *filesystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	const leastEntry = 32
	return fs.list(in, store.Listing{Limit: int(in.Size) / leastEntry}, func(e fuse.DirEntry, _ *store.Attr) bool {
		return out.AddDirEntry(e)
	})
}

func (fs *filesystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	const leastEntry = 160
	return fs.list(in, store.Listing{Limit: int(in.Size) / leastEntry, Attrs: true}, func(e fuse.DirEntry, a *store.Attr) bool {
		entry := out.AddDirLookupEntry(e)
		if entry != nil && a != nil {
			fs.fillEntry(entry, a)
		}
		return entry != nil
	})
}

// list gives entries their positions as offsets, so a listing resumes anywhere. It
// leaves out what was made after it started, or a program that renames each entry it
// meets would never finish. The kernel sends a handle's requests one at a time.
func (fs *filesystem) list(in *fuse.ReadIn, page store.Listing, add func(fuse.DirEntry, *store.Attr) bool) fuse.Status {
	h, ino := fs.handles.get(in.Fh), inode(&in.InHeader)
	if in.Offset < 2 || h.listEnd == 0 {
		dir, err := fs.store.Stat(ino)
		if err != nil {
			return fs.status(&in.InHeader, err)
		}
		h.listEnd = dir.Serial
		dots := []fuse.DirEntry{
			{Name: ".", Ino: uint64(ino), Mode: syscall.S_IFDIR, Off: 1},
			{Name: "..", Ino: uint64(dir.Parent), Mode: syscall.S_IFDIR, Off: 2},
		}
		for _, dot := range dots[min(in.Offset, 2):] {
			add(dot, nil)
		}
	}
	page.After, page.Before = max(in.Offset, 2), h.listEnd
	return fs.status(&in.InHeader, fs.store.List(ino, page, func(e store.DirEntry, a *store.Attr) bool {
		return add(fuse.DirEntry{Name: e.Name, Ino: uint64(e.Ino), Mode: e.Type, Off: e.Position}, a)
	}))
}
