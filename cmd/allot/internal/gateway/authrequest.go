package gateway

import (
	"net/http"
	"strconv"
)

// statusHeader holds the real status of a refusal that is sent as a 403.
const statusHeader = "Allot-Status"

// forAuthRequest sends each of next's refusals as a 403. Of any status but 2xx, 401 and 403,
// nginx's auth_request makes a 500 and a line in its error log.
func forAuthRequest(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(authRequestWriter{w}, r)
	})
}

type authRequestWriter struct{ http.ResponseWriter }

func (w authRequestWriter) WriteHeader(status int) {
	if status != http.StatusOK {
		w.Header().Set(statusHeader, strconv.Itoa(status))
		status = http.StatusForbidden
	}
	w.ResponseWriter.WriteHeader(status)
}
