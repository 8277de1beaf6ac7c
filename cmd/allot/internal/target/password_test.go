package target

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func writePassword(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a b@c&d#e")
	expect.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAPasswordIsTheFilesOneLine(t *testing.T) {
	for content, want := range map[string]string{
		"secret": "secret", "secret\n": "secret", "secret\r\n": "secret", "secret\n\n": "secret",
		"\ufeffsecret\r\n": "secret", "s @:/#% \r\n": "s @:/#% ",
	} {
		got, err := readPassword(writePassword(t, content))
		expect.NoError(t, err)
		expect.Equal(t, "the password", got, want)
	}
}

func TestABadPasswordFileIsNamedAndNotShown(t *testing.T) {
	for want, url := range map[string]string{
		"is empty":      WithPasswordFile("localhost", writePassword(t, "\ufeff\r\n")),
		"several lines": WithPasswordFile("localhost", writePassword(t, "user\nsecret\n")),
		"UTF-16":        WithPasswordFile("localhost", writePassword(t, "\xff\xfes\x00")),
		"over 64 KiB":   WithPasswordFile("localhost", writePassword(t, strings.Repeat("secret", maxPasswordBytes))),
		"cannot be":     WithPasswordFile("localhost", "secret"),
		"cannot go":     WithPasswordFile("redis://:secret@localhost", writePassword(t, "secret")),
	} {
		_, err := Client(url)
		if !errors.Is(err, ErrPasswordFile) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestThePasswordOutlastsAGapInItsFile(t *testing.T) {
	path := writePassword(t, "old")
	credentials, err := credentialsFrom(path, "user", "")
	expect.NoError(t, err)
	password := func() string { _, password := credentials(); return password }
	expect.NoError(t, os.WriteFile(path, []byte("new"), 0o600))
	expect.Equal(t, "after a rotation", password(), "new")
	expect.NoError(t, os.Truncate(path, 0))
	expect.Equal(t, "while the file is empty", password(), "new")
	expect.NoError(t, os.Remove(path))
	expect.Equal(t, "while the file is missing", password(), "new")
}

func TestEveryKindOfClientUsesThePasswordFile(t *testing.T) {
	user := []string{"--user", "allot", "on", ">secret", "~*", "&*", "+@all"}
	primary := redistest.Start(t, user...)
	redistest.StartReplica(t, primary)
	for _, url := range []string{
		"redis://allot@" + primary.Addr,
		"redis+cluster://allot@" + redistest.StartCluster(t, user...).Addrs()[0],
		"redis+sentinel://" + redistest.StartSentinel(t, "main", primary).Addr + "?master_name=main&username=allot",
	} {
		client, err := Client(WithPasswordFile(url, writePassword(t, "secret\n")))
		expect.NoError(t, err)
		name, err := client.Do(t.Context(), "ACL", "WHOAMI").Text()
		expect.NoError(t, errors.Join(err, client.Close()))
		expect.Equal(t, url, name, "allot")
	}
}
