package adapt

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// unified stands for cgroups v2 where a controller is named: it has one hierarchy for all.
const unified = ""

// cgroups finds the directories of the cgroups that the process is in.
type cgroups struct {
	root   string // of the file system
	mounts func() ([]*procfs.MountInfo, error)
}

func newCgroups(root string) *cgroups {
	c := &cgroups{root: root}
	c.mounts = sync.OnceValues(func() ([]*procfs.MountInfo, error) {
		self, err := c.self()
		if err != nil {
			return nil, err
		}
		return self.MountInfo()
	})
	return c
}

func (c *cgroups) self() (procfs.Proc, error) {
	proc, err := procfs.NewFS(filepath.Join(c.root, "proc"))
	if err != nil {
		return procfs.Proc{}, err
	}
	return proc.Self()
}

// dirs returns the directories of the process's own cgroup under a controller and of its
// visible ancestors, by their paths in the hierarchy. A quota on any of them binds the
// process. It returns none if the system has no such controller.
func (c *cgroups) dirs(controller string) map[string]string {
	own, found := c.own(controller)
	if !found {
		return nil
	}
	mounts, _ := c.mounts() // without them there are no directories
	dirs := map[string]string{}
	for _, mount := range mounts {
		if !mountsController(mount, controller) {
			continue
		}
		// A container may have only its own part of the hierarchy mounted.
		top := unescapeMount.Replace(mount.Root)
		point := filepath.Join(c.root, unescapeMount.Replace(mount.MountPoint))
		if !isWithin(own, top) {
			continue
		}
		for group := own; group != top; group = path.Dir(group) {
			dirs[group] = filepath.Join(point, strings.TrimPrefix(group, top))
		}
		dirs[top] = point
	}
	return dirs
}

// own returns the path of the process's cgroup. It is read each time, since a process can be moved.
func (c *cgroups) own(controller string) (group string, found bool) {
	self, err := c.self()
	if err != nil {
		return "", false
	}
	groups, _ := self.Cgroups() // a system without cgroups has no such file
	for _, g := range groups {
		if slices.Contains(g.Controllers, controller) || controller == unified && g.HierarchyID == 0 {
			return path.Join("/", g.Path), true
		}
	}
	return "", false
}

// unescapeMount undoes the kernel's escapes in mountinfo. The names of systemd's units have backslashes.
var unescapeMount = strings.NewReplacer(`\040`, " ", `\134`, `\`)

func mountsController(mount *procfs.MountInfo, controller string) bool {
	if controller == unified {
		return mount.FSType == "cgroup2"
	}
	_, has := mount.SuperOptions[controller]
	return mount.FSType == "cgroup" && has
}

func isWithin(group, ancestor string) bool {
	return ancestor == "/" || group == ancestor || strings.HasPrefix(group, ancestor+"/")
}
