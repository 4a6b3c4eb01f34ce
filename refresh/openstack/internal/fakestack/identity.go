package fakestack

import (
	"net/http"
	"slices"
)

// An Image is a Glance image.
type Image struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Status string `json:"status"`
	MinRAM int    `json:"min_ram"`
}

// identityRoutes are Keystone's, and Glance's one.
func (s *Stack) identityRoutes() map[string]handler {
	versions := fixed(object{"versions": []object{{"id": "v2.0", "status": "CURRENT"}}})
	return map[string]handler{
		"POST /identity/v3/auth/tokens": s.login,
		"GET /compute/v2.1/{$}":         versions,
		"GET /network/{$}":              versions,
		"GET /image/{$}":                versions,
		"GET /image/v2/images": func(r *request) (int, any) {
			query := r.URL.Query()
			return http.StatusOK, object{"images": slices.DeleteFunc(slices.Clone(s.state.Images), func(image Image) bool {
				return !s.state.IgnoreFilters && image.Name != query.Get("name") && image.ID != query.Get("id")
			})}
		},
	}
}

func (s *Stack) login(r *request) (int, any) {
	s.state.LastLogin = string(r.body)
	var body struct {
		Auth struct {
			Identity struct{ Methods []string }
			Scope    object
		}
	}
	s.decode(r, &body)
	if s.state.CredentialDeleted {
		return http.StatusNotFound, "Could not find Application Credential."
	}
	if slices.Contains(body.Auth.Identity.Methods, "application_credential") && body.Auth.Scope != nil {
		return http.StatusUnauthorized, "Application credentials cannot request a scope."
	}
	token := s.newID()
	s.state.Tokens[token] = false
	r.Header.Set("X-Subject-Token", token)
	var catalog []object
	for kind, path := range map[string]string{"compute": "/compute/v2.1", "network": "/network", "image": "/image"} {
		catalog = append(catalog, object{"type": kind, "endpoints": []object{{"interface": "public", "url": s.URL + path}}})
	}
	return http.StatusCreated, object{"token": object{"project": object{"id": "project"}, "catalog": catalog}}
}
