package sudotest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAccountIsPrivate(t *testing.T) {
	u := New(t, Passwordless)
	out, err := u.Command("sh", "-c", "id -un; sudo id -un").CombinedOutput()
	if want := Name + "\nroot\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v, want %q", out, err, want)
	}

	outside := make(chan []byte)
	go func() {
		passwd, _ := os.ReadFile("/etc/passwd")
		outside <- passwd
	}()
	if passwd := string(<-outside); passwd == "" || strings.Contains(passwd, Name) {
		t.Errorf("outside the namespace, /etc/passwd is:\n%s", passwd)
	}
}

func TestExpose(t *testing.T) {
	closed := t.TempDir()
	check(t, os.Chmod(closed, 0o700))
	var dirs, files []string
	for _, name := range []string{"cache/a", "cache/b"} {
		dir := filepath.Join(closed, name)
		check(t, os.MkdirAll(dir, 0o755))
		writeFile(t, filepath.Join(dir, "file"), 0o644, []byte(filepath.Base(name)))
		dirs, files = append(dirs, dir), append(files, filepath.Join(dir, "file"))
	}

	u := New(t, NoRights)
	if u.Command("cat", files...).Run() == nil {
		t.Fatal("the user can read the files before Expose")
	}
	u.Expose(dirs...)
	if out, err := u.Command("cat", files...).CombinedOutput(); err != nil || string(out) != "ab" {
		t.Errorf("got %q, %v", out, err)
	}
}
