package target

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"sync"
)

const (
	// passwordFileParameter carries a password file's path in a URL, and so to every client
	// and process that is given the URL.
	passwordFileParameter = "password_file"
	maxPasswordBytes      = 64 << 10 // some clouds' passwords are tokens of a few KiB
)

// ErrPasswordFile is in every error about a password file. None repeats the file's path, in
// case the password was typed in its place.
var ErrPasswordFile = errors.New("the password file")

// WithPasswordFile returns a URL whose clients take their password from the file at path.
func WithPasswordFile(rawURL, path string) string {
	return withParameter(rawURL, passwordFileParameter, path)
}

// withParameter adds to the query of a URL that has not been parsed yet.
func withParameter(rawURL, name, value string) string {
	separator := "?"
	if strings.Contains(rawURL, "?") {
		separator = "&"
	}
	return rawURL + separator + name + "=" + url.QueryEscape(value)
}

// takePasswordFile removes the password file from u, and returns its path, if any.
func takePasswordFile(u *url.URL) (path string) {
	query := u.Query()
	if path = query.Get(passwordFileParameter); path != "" {
		query.Del(passwordFileParameter)
		u.RawQuery = query.Encode()
	}
	return path
}

// credentialsFrom returns what a client calls for each new connection, or nil if path is empty.
// The user and password are the URL's.
func credentialsFrom(path, user, password string) (func() (string, string), error) {
	if path == "" {
		return nil, nil
	}
	if password != "" {
		return nil, fmt.Errorf("%w cannot go with a password in the Redis URL", ErrPasswordFile)
	}
	first, err := readPassword(path)
	if err != nil {
		return nil, err
	}
	file := &passwordFile{path: path, latest: first}
	return func() (string, string) { return user, file.password() }, nil
}

// passwordFile is a password that may be rotated.
type passwordFile struct {
	path string

	mu     sync.Mutex
	latest string
}

// password reads the file again. While that is missing or empty, as in the middle of a
// rotation, the latest password stands. So it does for a pipe, which can be read only once.
func (f *passwordFile) password() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() {
		return f.latest
	}
	if password, err := readPassword(f.path); err == nil {
		f.latest = password
	}
	return f.latest
}

// readPassword returns a file's one line, without a byte order mark or line ends.
func readPassword(path string) (string, error) {
	content, err := readAtMost(path, maxPasswordBytes+1)
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err
	}
	password := strings.TrimRight(strings.TrimPrefix(content, "\ufeff"), "\r\n")
	switch {
	case err != nil:
		return "", fmt.Errorf("%w cannot be read: %w", ErrPasswordFile, err)
	case len(content) > maxPasswordBytes:
		return "", fmt.Errorf("%w is over %d KiB", ErrPasswordFile, maxPasswordBytes>>10)
	case strings.HasPrefix(content, "\xff\xfe"), strings.HasPrefix(content, "\xfe\xff"):
		return "", fmt.Errorf("%w is in UTF-16; save it as UTF-8", ErrPasswordFile)
	case password == "":
		return "", fmt.Errorf("%w is empty", ErrPasswordFile)
	case strings.Contains(password, "\n"):
		return "", fmt.Errorf("%w has several lines; want only the password", ErrPasswordFile)
	}
	return password, nil
}

func readAtMost(path string, size int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, size))
	return string(content), err
}
