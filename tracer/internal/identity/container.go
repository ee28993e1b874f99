package identity

import (
	"cmp"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// kubeletLogs has a folder NAMESPACE_NAME_UID for each pod on the node.
const kubeletLogs = "/var/log/pods"

// A container is where a process runs. Any part may be unknown.
type container struct {
	id                         string
	podUID, podName, namespace string
}

var (
	// A runtime's monitor, in crio-conmon-ID or libpod-conmon-ID, is outside the container.
	containerCgroup = regexp.MustCompile(`^(?:(?:docker|cri-containerd|nerdctl|crio|libpod|libpod-payload)-|.*:)?([0-9a-f]{64})(?:\.scope)?$`)
	// systemd spells a UID with underscores, and that of a static pod is a plain hash.
	podCgroup = regexp.MustCompile(`(?:^|-)pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice|$)`)
	// The kubelet puts a pod's namespace first in its search path.
	searchPath = regexp.MustCompile(`(?m)^search ([a-z0-9-]{1,63})\.svc\.`)
)

// containerIn reads /proc/PID/cgroup. Of nested containers it takes the innermost.
func containerIn(cgroups string) (c container) {
	for line := range strings.Lines(cgroups) {
		for part := range strings.SplitSeq(strings.TrimSpace(line), "/") {
			if match := podCgroup.FindStringSubmatch(part); match != nil {
				c.podUID = strings.ReplaceAll(match[1], "_", "-")
			}
			if match := containerCgroup.FindStringSubmatch(part); match != nil {
				c.id = match[1]
			}
		}
	}
	return c
}

// namePod asks the kubelet's folder of logs, and else the pod, whose file system is at root.
func (c *container) namePod(v variables, logs, root string) {
	if c.podUID == "" && v["KUBERNETES_SERVICE_HOST"] == "" {
		return
	}
	folders, _ := os.ReadDir(logs) // It may well be out of sight.
	for _, folder := range folders {
		if parts := strings.Split(folder.Name(), "_"); len(parts) == 3 && parts[2] == c.podUID {
			c.namespace, c.podName = parts[0], parts[1]
			return
		}
	}
	c.podName = cmp.Or(v["POD_NAME"], v["HOSTNAME"])
	if c.namespace = v["POD_NAMESPACE"]; c.namespace == "" {
		c.namespace = searchedNamespace(root)
	}
}

func searchedNamespace(root string) string {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(dir)
	file, err := unix.Openat2(dir, "etc/resolv.conf", &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return ""
	}
	if match := searchPath.FindSubmatch(readRegular(file, pageSize)); match != nil {
		return string(match[1])
	}
	return ""
}
