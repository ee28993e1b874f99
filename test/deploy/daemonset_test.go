// Package deploy_test checks the Kubernetes manifest against the API's own types.
// It is a module of its own, to keep them out of memphase's dependencies.
package deploy_test

import (
	"bytes"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) []byte {
	content, err := os.ReadFile("../../deploy/" + name)
	check(t, err)
	return content
}

// decode is as strict as the API server is for kubectl apply.
func decode(t *testing.T, manifest []byte) (objects []runtime.Object, err error) {
	scheme := runtime.NewScheme()
	check(t, core.AddToScheme(scheme))
	check(t, apps.AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range bytes.SplitSeq(manifest, []byte("\n---\n")) {
		object, _, err := decoder.Decode(document, nil, nil)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func daemonSet(t *testing.T) (*core.Namespace, *apps.DaemonSet) {
	objects, err := decode(t, read(t, "kubernetes/daemonset.yaml"))
	check(t, err)
	if len(objects) != 2 {
		t.Fatalf("want a namespace and a DaemonSet, got %d objects", len(objects))
	}
	return objects[0].(*core.Namespace), objects[1].(*apps.DaemonSet)
}

func TestDecodingIsStrict(t *testing.T) {
	manifest := read(t, "kubernetes/daemonset.yaml")
	for right, wrong := range map[string]string{
		"hostPID: true":       "hostPid: true",
		"apps/v1":             "apps/v2",
		"containerPort: 9464": "containerPort: metrics",
		"memory: 2Gi":         "memory: 2GB",
	} {
		if _, err := decode(t, bytes.Replace(manifest, []byte(right), []byte(wrong), 1)); err == nil {
			t.Errorf("%q passes for %q", wrong, right)
		}
	}
}

// Types cannot say that one field must agree with another.
func TestReferences(t *testing.T) {
	namespace, set := daemonSet(t)
	template := set.Spec.Template
	container := template.Spec.Containers[0]
	if set.Namespace != namespace.Name {
		t.Errorf("the DaemonSet is in %q, not in %q", set.Namespace, namespace.Name)
	}
	selector, err := meta.LabelSelectorAsSelector(set.Spec.Selector)
	check(t, err)
	if selector.Empty() || !selector.Matches(labels.Set(template.Labels)) {
		t.Errorf("%q does not select %v", selector, template.Labels)
	}
	for _, mount := range container.VolumeMounts {
		if !slices.ContainsFunc(template.Spec.Volumes, func(v core.Volume) bool { return v.Name == mount.Name }) {
			t.Errorf("there is no volume %s", mount.Name)
		}
	}

	host, port, err := net.SplitHostPort(flag(t, container, "--metrics-listen"))
	check(t, err)
	if !net.ParseIP(host).IsUnspecified() {
		t.Errorf("metrics on %q cannot be scraped from outside the pod", host)
	}
	declared := container.Ports[0]
	if strconv.Itoa(int(declared.ContainerPort)) != port || template.Annotations["prometheus.io/port"] != port ||
		container.ReadinessProbe.TCPSocket.Port.String() != declared.Name {
		t.Errorf("the port, its annotation and the probe do not all name %s", port)
	}
}

func TestPodSeesItsNode(t *testing.T) {
	_, set := daemonSet(t)
	pod := set.Spec.Template.Spec
	container := pod.Containers[0]
	if !pod.HostPID {
		t.Error("the pod sees only its own processes")
	}
	if !slices.ContainsFunc(container.Env, func(v core.EnvVar) bool {
		return flag(t, container, "--node-name") == "$("+v.Name+")" && v.ValueFrom.FieldRef.FieldPath == "spec.nodeName"
	}) {
		t.Error("--node-name is not the node's name")
	}
	for _, path := range []string{"/sys/fs/cgroup", flag(t, container, "--output")} {
		if got := hostPath(pod, path); got != path {
			t.Errorf("%s is the host's %q", path, got)
		}
	}
}

// test/e2e shows that the unit's are enough, and that each is needed.
func TestCapabilitiesAreTheUnits(t *testing.T) {
	_, set := daemonSet(t)
	context := set.Spec.Template.Spec.Containers[0].SecurityContext
	var added []string
	for _, name := range context.Capabilities.Add {
		added = append(added, "CAP_"+string(name))
	}
	unit := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindSubmatch(read(t, "systemd/memphase.service"))
	if got, want := strings.Join(added, " "), string(unit[1]); got != want {
		t.Errorf("the pod adds %s, and the unit has %s", got, want)
	}
	if context.Privileged != nil || !slices.Equal(context.Capabilities.Drop, []core.Capability{"ALL"}) {
		t.Errorf("the pod has more: %v", context)
	}
}

func flag(t *testing.T, container core.Container, name string) string {
	t.Helper()
	for _, arg := range container.Args {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		}
	}
	t.Fatalf("no %s in %q", name, container.Args)
	return ""
}

// hostPath returns the folder of the host that the container has at a path, if any.
func hostPath(pod core.PodSpec, path string) string {
	for _, mount := range pod.Containers[0].VolumeMounts {
		for _, volume := range pod.Volumes {
			if mount.MountPath == path && mount.Name == volume.Name && volume.HostPath != nil {
				return volume.HostPath.Path
			}
		}
	}
	return ""
}
