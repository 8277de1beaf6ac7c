//go:build linux

package deploy

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// buildImage runs the ENV and RUN lines of the Dockerfile's first stage, and returns the
// directory that stands for the image's root.
var buildImage = sync.OnceValues(func() (string, error) {
	dockerfile, err := os.ReadFile("../Dockerfile")
	if err != nil {
		return "", err
	}
	root := filepath.Join(buildDir, "image")
	stage, _, _ := strings.Cut(string(dockerfile), "\nFROM scratch")
	script := "umask 022\n"
	for line := range strings.Lines(stage) {
		switch instruction, rest, _ := strings.Cut(line, " "); instruction {
		case "ENV":
			script += "export " + rest
		case "RUN":
			script += strings.ReplaceAll(rest, " /out/", ` "$1"/`)
		}
	}
	cmd := exec.Command("sh", "-ec", script, "sh", root)
	cmd.Dir = ".."
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return root, nil
})

func image(t *testing.T) string {
	t.Helper()
	if _, err := os.Stat("../envoy"); errors.Is(err, fs.ErrNotExist) {
		t.Skip("the image needs the whole repository, not only this module")
	}
	root, err := buildImage()
	expect.NoError(t, err)
	return root
}

func TestImageHasStaticCommands(t *testing.T) {
	for _, name := range []string{"allot", "allot-envoy", "ratelimit"} {
		binary, err := elf.Open(filepath.Join(image(t), "bin", name))
		expect.NoError(t, err)
		if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s needs a dynamic linker", name)
		}
		expect.NoError(t, binary.Close())
	}
}

// manifest is what the tests read of a ConfigMap and a Deployment. Both decode into one value.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct{ Containers []container }
		}
	}
}

type container struct {
	Command, Args []string
	Env           []struct{ Name, Value string }
	Mounts        []struct {
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Readiness struct {
		Get struct{ Path string } `yaml:"httpGet"`
	} `yaml:"readinessProbe"`
	Security struct {
		User uint32 `yaml:"runAsUser"`
	} `yaml:"securityContext"`
}

// readManifest returns the one container of a manifest, and the files of its ConfigMap.
func readManifest(t *testing.T, text string) (container, map[string]string) {
	t.Helper()
	var m manifest
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		err := decoder.Decode(&m)
		if errors.Is(err, io.EOF) {
			return m.Spec.Template.Spec.Containers[0], m.Data
		}
		expect.NoError(t, err)
	}
}

// mountConfigMap lays files out as the kubelet does: behind links into a hidden directory.
func mountConfigMap(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	const version = "..2027_01_01"
	expect.NoError(t, os.MkdirAll(filepath.Join(dir, version), 0o755))
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dir)) })
	expect.NoError(t, os.Symlink(version, filepath.Join(dir, "..data")))
	for name, text := range files {
		expect.NoError(t, os.WriteFile(filepath.Join(dir, version, name), []byte(text), 0o644))
		expect.NoError(t, os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
	}
}

// startPod runs a manifest's container in the image's root, with its paths made relative, and with
// some more arguments and variables. A test that runs as root confines it to that directory, as the
// manifest's user, who can write nothing there.
func startPod(t *testing.T, path string, args, env []string) (p *process, readiness string) {
	t.Helper()
	root := image(t)
	c, files := readManifest(t, strings.ReplaceAll(read(t, path), "redis:6379", redistest.Mini(t).Addr()))
	mountConfigMap(t, filepath.Join(root, c.Mounts[0].Path), files)

	relative := strings.NewReplacer("=/", "=./").Replace
	cmd := exec.Command("."+c.Command[0], c.Command[1:]...)
	for _, arg := range slices.Concat(c.Args, args) {
		cmd.Args = append(cmd.Args, relative(arg))
	}
	for _, variable := range c.Env {
		cmd.Env = append(cmd.Env, relative(variable.Name+"="+variable.Value))
	}
	cmd.Dir, cmd.Env = root, append(cmd.Env, env...)
	if os.Geteuid() == 0 {
		cmd.Dir = "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: c.Security.User, Gid: c.Security.User}}
	}
	return start(t, cmd), "GET " + c.Readiness.Get.Path
}

func TestGatewayManifest(t *testing.T) {
	pod, readiness := startPod(t, "kubernetes/allot-serve.yaml", []string{"--listen=127.0.0.1:0", "--trusted-proxies=127.0.0.1", "--timeout=1s", "--drain=0"}, nil)
	pod.awaitServing(t)
	expect.Equal(t, "the readiness probe", send(t, "127.0.0.1", pod.addr, readiness).status, 200)
	r := send(t, "127.0.0.1", pod.addr, "GET /check/", "X-Forwarded-For", "192.0.2.1")
	expect.Equal(t, "the policy", r.header.Get("RateLimit-Policy"), `"clients";q=100;w=60`)
	if log := read(t, pod.logPath); strings.Contains(log, "without --redis") {
		t.Error("the manifest names no Redis")
	}
	pod.terminate(t)
}

func TestEnvoyServiceManifest(t *testing.T) {
	free := freeAddrs(t)
	web, debug, grpc, metrics := free[0], free[1], free[2], free[3]
	pod, readiness := startPod(t, "kubernetes/allot-envoy.yaml", nil, []string{
		"HOST=127.0.0.1", "PORT=" + port(web), "DEBUG_HOST=127.0.0.1", "DEBUG_PORT=" + port(debug),
		"GRPC_HOST=127.0.0.1", "GRPC_PORT=" + port(grpc), "PROMETHEUS_ADDR=" + metrics,
	})
	redistest.Await(t, "the readiness probe", func() bool { return send(t, "127.0.0.1", web, readiness).status == 200 })
	if rules := send(t, "127.0.0.1", debug, "GET /rlconfig").body; !strings.Contains(rules, "edge.remote_address: unit=MINUTE requests_per_unit=100") {
		t.Errorf("the service loaded %q", rules)
	}
	expect.Equal(t, "the status of /metrics", send(t, "127.0.0.1", metrics, "GET /metrics").status, 200)
	pod.terminate(t)
}
