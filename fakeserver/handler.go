package fakeserver

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"io"
	"net/http/httptest"
)

// serve answers a call that the limits have admitted.
func (s *Server) serve(c *call) reply {
	if c.early.status != 0 {
		return c.early
	}
	rep := s.content(c)
	if t, ok := s.api.(tagger); ok {
		return t.tag(c, rep)
	}
	return rep
}

func (s *Server) content(c *call) reply {
	if s.handler == nil {
		return s.api.serve(c)
	}
	// In memory the request is a client's, which lacks what a server fills in.
	req := c.Clone(c.Context())
	req.Host, req.RequestURI = cmp.Or(req.Host, req.URL.Host), req.URL.RequestURI()
	if req.TLS == nil && req.URL.Scheme == "https" {
		req.TLS = &tls.ConnectionState{HandshakeComplete: true, ServerName: req.URL.Hostname()}
	}
	req.URL.Scheme, req.URL.Host, req.URL.User = "", "", nil
	req.RemoteAddr = cmp.Or(req.RemoteAddr, httptest.DefaultRemoteAddr+":1234")
	req.Body = io.NopCloser(io.MultiReader(bytes.NewReader(c.body), bytes.NewReader(c.tail)))
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, req)
	return reply{w.Code, w.Result().Header, w.Body.String()}
}
