package fusefs

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/qssfs/qssfs/internal/store"
)

// caller is the thread that waits for a request.
type caller fuse.InHeader

func callerIf(wanted bool, h *fuse.InHeader) store.User {
	if !wanted {
		return nil
	}
	return (*caller)(h)
}

// InGroup counts root as a member of every group. A request carries only the
// caller's first group.
func (c *caller) InGroup(gid uint32) bool {
	if c.Uid == 0 || c.Gid == gid {
		return true
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Pid)) // a caller out of sight is an outsider
	_, groups, _ := strings.Cut(string(status), "\nGroups:")
	groups, _, _ = strings.Cut(groups, "\n")
	return slices.Contains(strings.Fields(groups), fmt.Sprint(gid))
}
