package deploy

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/allot/allot/internal/testing/expect"
)

// ingressServer has the directives that bear on a check, in the places where the template of
// ingress-nginx 1.15 puts them. Upstreams stand in for the cluster's DNS and the controller's Lua.
const ingressServer = `
upstream gateways { server 127.0.0.1:8471; server 127.0.0.1:8472; }
map $http_upgrade $connection_upgrade { default upgrade; "" ""; }
server {
    listen 8080;
    {server-snippet}
    location = /_external-auth {
        internal;
        proxy_intercept_errors off;
        proxy_pass_request_body off;
        proxy_set_header Content-Length "";
        proxy_set_header Host allot.default.svc.cluster.local;
        proxy_set_header X-Original-URL $scheme://$http_host$request_uri;
        proxy_set_header X-Original-Method $request_method;
        proxy_set_header X-Sent-From nginx-ingress-controller;
        proxy_set_header X-Real-IP $remote_addr;
        proxy_set_header X-Forwarded-For $remote_addr;
        {auth-snippet}
        proxy_http_version 1.1;
        set $target "{auth-url}";
        proxy_pass $target;
    }
    location / {
        auth_request /_external-auth;
        auth_request_set $auth_cookie $upstream_http_set_cookie;
        add_header Set-Cookie $auth_cookie;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection $connection_upgrade;
        proxy_http_version 1.1;
        {configuration-snippet}
        proxy_pass http://127.0.0.1:3000;
    }
}`

// ingressConfig returns nginx's configuration for the shipped Ingress, with only some of its snippets.
func (s *site) ingressConfig(snippets ...string) string {
	var ingress struct {
		Metadata struct{ Annotations map[string]string }
	}
	expect.NoError(s.t, yaml.Unmarshal([]byte(read(s.t, "kubernetes/ingress-nginx.yaml")), &ingress))
	annotation := func(name string) string { return ingress.Metadata.Annotations["nginx.ingress.kubernetes.io/"+name] }

	_, target, _ := strings.Cut(annotation("auth-url"), ":8471")
	config := strings.Replace(ingressServer, "{auth-url}", "http://gateways"+target, 1)
	for _, name := range snippets {
		config = strings.Replace(config, "{"+name+"}", annotation(name), 1)
	}
	return s.withAddresses(strings.NewReplacer("{server-snippet}", "", "{auth-snippet}", "", "{configuration-snippet}", "").Replace(config))
}

func TestIngressNginx(t *testing.T) {
	binary, s := program(t, "nginx"), newSite(t)
	nginx := s.startNginx(binary, s.ingressConfig("server-snippet", "auth-snippet", "configuration-snippet"))
	s.checkClientGetsHeaders()
	s.checkUploadsCostTheirSize()
	s.exercise()
	checkNginxLog(t, nginx)
	s.expect(500, "127.0.0.9", "GET /")
}

func TestIngressNginxWithoutSnippets(t *testing.T) {
	binary, s := program(t, "nginx"), newSite(t)
	nginx := s.startNginx(binary, s.ingressConfig())
	s.expect(200, "127.0.0.9", "GET /socket")
	s.expect(403, "127.0.0.9", "GET /socket", forgeries("192.0.2.1")...)
	checkNginxLog(t, nginx)
}
