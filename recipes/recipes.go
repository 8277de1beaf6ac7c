// Package recipes shows how to put httplimit's middleware in front of chi, gin and
// echo. Copy the few lines that you need: it is a module of its own so that allot's
// users inherit none of these routers.
package recipes

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"
)

// Middleware is what httplimit.ForRule and httplimit.ForRules return.
type Middleware = func(http.Handler) http.Handler

// Chi returns a limited router.
func Chi(limit Middleware) *chi.Mux {
	router := chi.NewRouter()
	router.Use(limit)
	return router
}

// Echo returns a limited router. In echo, a parameter at the end of a route takes
// slashes too, so the pattern for /items/:id in a rule is /items/**.
func Echo(limit Middleware) *echo.Echo {
	router := echo.New()
	router.Use(echo.WrapMiddleware(limit))
	return router
}

// Gin returns a limited router.
func Gin(limit Middleware) *gin.Engine {
	router := gin.New()
	router.Use(func(c *gin.Context) {
		rest := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.Next() })
		limit(rest).ServeHTTP(c.Writer, c.Request)
		c.Abort() // or gin would go on to the handlers after a denial
	})
	return router
}
