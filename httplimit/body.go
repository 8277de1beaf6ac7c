package httplimit

import (
	"io"
	"net/http"
	"sync"
)

// releaseAtEnd returns a body that calls release, once, when it is closed or has no more to read.
// That of a 101 response can still be written to.
func releaseAtEnd(body io.ReadCloser, release func()) io.ReadCloser {
	held := &heldBody{body, sync.OnceFunc(release)}
	if conn, ok := body.(io.Writer); ok {
		return heldConn{held, conn}
	}
	return held
}

type heldBody struct {
	body    io.ReadCloser
	release func()
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.release()
	return b.body.Close()
}

type heldConn struct {
	*heldBody
	io.Writer
}

// CloseWrite lets a reverse proxy pass on a half-close.
func (c heldConn) CloseWrite() error {
	if conn, ok := c.body.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
