package fusefs

// The requests that the loop itself tells apart. go-fuse keeps its numbers private.
const (
	opLookup    = 1
	opRead      = 15
	opWrite     = 16
	opFsync     = 20
	opFsyncDir  = 30
	opInterrupt = 36
)

var opNames = map[uint32]string{
	opLookup: "lookup", 3: "getattr", 4: "setattr", 5: "readlink", 6: "symlink", 8: "mknod", 9: "mkdir", 10: "unlink",
	11: "rmdir", 12: "rename", 13: "link", 14: "open", opRead: "read", opWrite: "write", 17: "statfs", 18: "release",
	opFsync: "fsync", 21: "setxattr", 22: "getxattr", 23: "listxattr", 24: "removexattr", 25: "flush", 27: "opendir",
	28: "readdir", 29: "releasedir", opFsyncDir: "fsyncdir", 35: "create", 43: "fallocate", 44: "readdir",
	45: "rename", 46: "lseek", 47: "copy_file_range", 51: "tmpfile",
}

func opName(opcode uint32) string {
	if name, ok := opNames[opcode]; ok {
		return name
	}
	return "other"
}
