package fusefs

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

const (
	opOpen   = 14
	opStatFs = 17
	opInit   = 26
	opCreate = 35
)

// kernel plays the part of a kernel other than the host's, over a socket.
type kernel struct {
	t       *testing.T
	socket  *os.File
	dropped int // how often it was told to drop pages
}

func (k *kernel) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

// newKernel starts a server with an INIT of these words.
func newKernel(t *testing.T, init ...uint32) *kernel {
	k := &kernel{t: t}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	k.must(err)
	k.socket = os.NewFile(uintptr(pair[0]), "kernel")
	k.must(k.socket.SetDeadline(time.Now().Add(time.Minute)))
	st, err := store.Open(filepath.Join(t.TempDir(), "store"), store.Options{Config: config.Default().Store, Create: true})
	k.must(err)
	used := newBuffers() // the server gets it next
	copy(used.request, bytes.Repeat([]byte{0xff}, 4096))
	used.release()

	k.send(opInit, 0, fuse.InHeader{}, init)
	server, err := Serve(pair[1], st, Options{})
	k.must(err)
	k.receive(&struct{}{})
	t.Cleanup(func() {
		// Closing with a reply unread fails the server's next read, as an unmount does.
		k.send(opStatFs, fuse.FUSE_ROOT_ID, fuse.InHeader{})
		for n := 0; n <= 0; {
			n, _ = unix.Poll([]unix.PollFd{{Fd: int32(pair[0]), Events: unix.POLLIN}}, -1)
		}
		k.must(k.socket.Close())
		server.Wait()
		k.must(st.Close())
	})
	return k
}

// send takes the parts of a request, of which the first starts with an empty header.
func (k *kernel) send(opcode uint32, node uint64, parts ...any) {
	var request []byte
	for _, part := range parts {
		var err error
		request, err = binary.Append(request, binary.NativeEndian, part)
		k.must(err)
	}
	*headerOf(request) = fuse.InHeader{Length: uint32(len(request)), Opcode: opcode, Unique: 2, NodeId: node}
	_, err := k.socket.Write(request)
	k.must(err)
}

func (k *kernel) receive(reply any) {
	k.t.Helper()
	for message := make([]byte, 64<<10); ; k.dropped++ {
		n, err := k.socket.Read(message)
		k.must(err)
		var header fuse.OutHeader
		_, err = binary.Decode(message[:n], binary.NativeEndian, &header)
		if k.must(err); header.Unique == 0 {
			continue
		} else if header.Status != 0 {
			k.t.Fatal(syscall.Errno(-header.Status))
		}
		_, err = binary.Decode(message[outHeaderSize:n], binary.NativeEndian, reply)
		k.must(err)
		return
	}
}

func (k *kernel) create(flags uint32) (out fuse.CreateOut) {
	k.send(opCreate, fuse.FUSE_ROOT_ID, fuse.CreateIn{Flags: flags, Mode: 0o644}, []byte("f\x00"))
	k.receive(&out)
	return out
}

// Such a kernel would go on serving the pages that a direct write has outdated, and
// refuses to map a file that bypasses them.
func TestNothingBypassesTheCacheOfAnOldKernel(t *testing.T) {
	for name, init := range map[string][]uint32{
		"5.10": {7, 32, 128 << 10, fuse.CAP_MAX_PAGES},
		"6.1":  {7, 37, 128 << 10, fuse.CAP_MAX_PAGES | fuse.CAP_INIT_EXT, 15: 0},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t, init...)
			file := k.create(syscall.O_WRONLY | syscall.O_EXCL)
			var again fuse.OpenOut
			k.send(opOpen, file.NodeId, fuse.OpenIn{Flags: syscall.O_RDWR})
			if k.receive(&again); (file.OpenFlags|again.OpenFlags)&fuse.FOPEN_DIRECT_IO != 0 {
				t.Errorf("the handles have flags %#x and %#x", file.OpenFlags, again.OpenFlags)
			}
		})
	}
}

// Linux 6.6 drops pages only before a direct write, and a fault may bring them back.
func TestDirectWriteDropsThePagesOfItsOwnMapping(t *testing.T) {
	k := newKernel(t, []uint32{7, 39, 128 << 10, fuse.CAP_INIT_EXT, fuse.CAP_DIRECT_IO_ALLOW_MMAP >> 32, 15: 0}...)
	file := k.create(syscall.O_RDWR | syscall.O_TRUNC)
	if file.OpenFlags&fuse.FOPEN_DIRECT_IO == 0 {
		t.Fatal("the file does not bypass the cache")
	}
	readThenWrite := func(readFlags uint32) {
		k.send(opRead, file.NodeId, fuse.ReadIn{Fh: file.Fh, Size: 4096, ReadFlags: readFlags})
		k.receive(&struct{}{})
		k.send(opWrite, file.NodeId, fuse.WriteIn{Fh: file.Fh, Size: 3}, []byte("new"))
		k.receive(&fuse.WriteOut{})
	}
	if readThenWrite(fuse.READ_LOCKOWNER); k.dropped != 0 {
		t.Error("pages were dropped though none were read")
	}
	if readThenWrite(0); k.dropped != 1 {
		t.Error("a page that was read before the write stays")
	}
}
