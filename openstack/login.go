package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// The values of auth_type that need no person and no other identity provider.
const (
	byPassword              = "password"
	byV3Password            = "v3password"
	byToken                 = "token"
	byV3Token               = "v3token"
	byApplicationCredential = "v3applicationcredential"
)

// login says who logs in at Keystone, and for which scope.
func (c *cloudConfig) login() gophercloud.AuthOptions {
	authType := c.authType()
	auth := gophercloud.AuthOptions{IdentityEndpoint: c.authURL(authType), Scope: &gophercloud.AuthScope{}}
	switch authType {
	case byPassword, byV3Password:
		auth.Password = c.required("password")
		auth.AllowReauth = true
		auth.Scope = c.scope(authType)
		c.addUser(&auth, authType)
	case byToken, byV3Token:
		auth.TokenID = c.required("token")
		auth.Scope = c.scope(authType)
	case byApplicationCredential: // It has its own scope, and Keystone refuses another.
		auth.ApplicationCredentialSecret = c.required("application_credential_secret")
		auth.ApplicationCredentialID = c.authText("application_credential_id")
		auth.AllowReauth = true
		if auth.ApplicationCredentialID == "" {
			auth.ApplicationCredentialName = c.required("application_credential_id", "application_credential_name")
			c.addUser(&auth, authType)
		}
	}
	return auth
}

// authType also goes by the secret that is there, where the client would fail or ask for a password.
func (c *cloudConfig) authType() string {
	if provider := c.top["service_provider"]; provider.isSet() {
		c.fail(provider.errorf("is not supported; use credentials of the cloud that this host is in"))
	}
	stated := c.top["auth_type"]
	if endpoint := variable("endpoint"); !stated.isSet() && endpoint.isSet() && variable("token").isSet() {
		c.fail(endpoint.errorf("with OS_TOKEN is a login without Keystone, which is not supported"))
	}
	authType := cmp.Or(c.text(stated), byPassword)
	switch authType {
	case byToken, byV3Token, byApplicationCredential:
		return authType
	case byPassword, byV3Password:
	default:
		c.fail(stated.errorf("must be password, v3password, token, v3token or v3applicationcredential"))
	}
	hasPassword := c.authSetting("password").isSet()
	switch {
	case !stated.isSet() && c.auth["application_credential_secret"].isSet(),
		!hasPassword && c.authSetting("application_credential_secret").isSet():
		return byApplicationCredential
	case !hasPassword && c.authSetting("token").isSet():
		return byToken
	}
	return authType
}

func (c *cloudConfig) authURL(authType string) string {
	address := c.url(c.authSetting("auth_url"))
	if address == "" {
		c.fail(errors.New("OS_AUTH_URL is not set, and neither is auth_url under auth; source an openrc, or use --os-cloud"))
	}
	// The other types ask Keystone where its versions are, and so does Gophercloud.
	address = strings.TrimRight(address, "/")
	if strings.HasPrefix(authType, "v3") && !strings.HasSuffix(address, "/v3") {
		return address + "/v3"
	}
	return address
}

// required returns the value of the first of the keys that has one.
func (c *cloudConfig) required(keys ...string) string {
	for _, key := range keys {
		if text := c.authText(key); text != "" {
			return text
		}
	}
	c.fail(fmt.Errorf("the login needs %s under auth, or %s", strings.Join(keys, " or "), variable(keys[0]).key))
	return ""
}

func (c *cloudConfig) addUser(auth *gophercloud.AuthOptions, authType string) {
	auth.UserID = c.authText("user_id")
	if auth.UserID == "" {
		auth.Username = c.required("username", "user_id")
		auth.DomainID, auth.DomainName = c.domainOf("user", authType).oneOf()
	}
}

func (c *cloudConfig) hasProject() bool {
	return firstSet(c.authSetting("project_id"), c.authSetting("project_name")).isSet()
}

func (c *cloudConfig) scope(authType string) *gophercloud.AuthScope {
	scope := &gophercloud.AuthScope{}
	system := c.authSetting("system_scope")
	switch {
	case c.authSetting("trust_id").isSet():
		scope.TrustID = c.authText("trust_id")
	case c.authSetting("project_id").isSet():
		scope.ProjectID = c.authText("project_id")
	case c.hasProject():
		scope.ProjectName = c.authText("project_name")
		scope.DomainID, scope.DomainName = c.domainOf("project", authType).oneOf()
	case c.domain("domain") != domain{}:
		scope.DomainID, scope.DomainName = c.domain("domain").oneOf()
	case c.text(system) == "all":
		scope.System = true
	case system.isSet():
		c.fail(system.errorf("must be all"))
	}
	return scope
}

type domain struct{ id, name string }

func (c *cloudConfig) domain(prefix string) domain {
	return domain{c.authText(prefix + "_id"), c.authText(prefix + "_name")}
}

// filledFrom fills the ID and the name each by itself, as the client does.
func (d domain) filledFrom(other domain) domain {
	return domain{cmp.Or(d.id, other.id), cmp.Or(d.name, other.name)}
}

// oneOf lets the ID win.
func (d domain) oneOf() (id, name string) {
	if d.id != "" {
		return d.id, ""
	}
	return "", d.name
}

// domainOf returns the domain of the "user" or the "project".
func (c *cloudConfig) domainOf(owner, authType string) domain {
	found := c.domain(owner + "_domain")
	if c.hasProject() { // Then domain_id and domain_name are no scope.
		found = found.filledFrom(c.domain("domain"))
	}
	isPassword := authType == byPassword || authType == byV3Password
	if found == (domain{}) && isPassword && c.text(c.top["identity_api_version"]) == "3" {
		found = c.defaultDomain()
	}
	if authType == byPassword || authType == byToken {
		found = found.filledFrom(c.domain("default_domain"))
	}
	if found == (domain{}) { // The client would name no domain, and fail.
		found = cmp.Or(c.domain("domain"), c.domain("default_domain"))
	}
	if found == (domain{}) {
		found = c.defaultDomain()
	}
	return found
}

// defaultDomain refuses to choose between what a file says and what the client does with it.
func (c *cloudConfig) defaultDomain() domain {
	stated := c.authSetting("default_domain")
	id := cmp.Or(c.text(stated), "default")
	if stated.file != "" && id != "default" {
		c.fail(stated.errorf(`in a file is overruled by the openstack client, which takes "default"; ` +
			"set user_domain_id and project_domain_id instead"))
	}
	return domain{id: id}
}
