package openstack

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// The end-to-end tests compare what is accepted with the real client. These are about the rest.

// emptyHome keeps the user's own files and variables out of a test.
func emptyHome(t *testing.T) string {
	home := t.TempDir()
	for _, assignment := range os.Environ() {
		if name, _, _ := strings.Cut(assignment, "="); strings.HasPrefix(name, "OS_") || strings.HasPrefix(name, "XDG_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", home)
	t.Chdir(home)
	return home
}

func credentialsFrom(t *testing.T, cloud, env string) (credentials, error) {
	emptyHome(t)
	for assignment := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
	if cloud == "" {
		return readCredentials("")
	}
	for name, text := range map[string]string{"clouds.yaml": "clouds:\n  c: " + cloud, "secure.yaml": "# Nothing yet."} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return readCredentials("c")
}

const soundAuth = "auth: {auth_url: 'https://k/v3', username: u, password: hunter2}"

func TestABadCloudIsAnErrorThatNamesTheKey(t *testing.T) {
	for _, test := range []struct{ cloud, env, want string }{
		{"{region_name: a}", "", "auth_url"},
		{"null", "", "auth_url"},
		{"{auth: null}", "", "auth_url"},
		{"hunter2", "", "clouds.yaml:2:6: c must be a mapping"},
		{"{auth: [hunter2]}", "", "auth must be a mapping"},
		{"{auth: {password: *hunter2}}", "", "clouds.yaml:2:24: not valid YAML"},
		{"{auth: {auth_url: 'u:hunter2@k'}}", "", "auth_url must look like"},
		{"{auth: {auth_url: 'https://{where}'}}", "", "auth_url has a {KEY}"},
		{"{auth: {auth_url: 'https://k', username: u}}", "", "needs password"},
		{"{auth: {auth_url: 'https://k', password: hunter2}}", "", "needs username or user_id"},
		{"{auth: {auth_url: 'https://k', application_credential_secret: hunter2}}", "", "needs application_credential_id"},
		{"{profile: vexxhost}", "", "profile is not in a clouds-public.yaml"},
		{"{" + soundAuth + ", auth_type: v3oidcpassword}", "", "auth_type must be"},
		{"{" + soundAuth + ", password: yes}", "", "password is not text"},
		{"{" + soundAuth + ", password: 1.50}", "", "password is not text"},
		{"{" + soundAuth + ", password: !!int 0123}", "", "password is not text"},
		{"{" + soundAuth + ", system_scope: some}", "", "system_scope must be all"},
		{"{" + soundAuth + ", regions: east}", "", "regions must be a list"},
		{"{" + soundAuth + ", regions: [{values: {}}]}", "", "regions has an entry without a name"},
		{"{" + soundAuth + ", regions: [east]}", "OS_REGION_NAME=west", `regions does not have "west"`},
		{"{" + soundAuth + ", verify: 'false'}", "", "verify is of no use"},
		{"{" + soundAuth + ", cacert: clouds.yaml}", "", "cacert is of no use"},
		{"{" + soundAuth + ", cert: gone.pem}", "", "cert or its key"},
		{"{" + soundAuth + "}", "OS_INTERFACE=private", "OS_INTERFACE must be"},
		{"{" + soundAuth + "}", "OS_SERVICE_PROVIDER=p", "OS_SERVICE_PROVIDER is not supported"},
		{"", "OS_ENDPOINT=https://n OS_TOKEN=hunter2", "OS_ENDPOINT with OS_TOKEN"},
		{"", "", "OS_AUTH_URL is not set"},
	} {
		_, err := credentialsFrom(t, test.cloud, test.env)
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s %s: got %v, want %q", test.cloud, test.env, err, test.want)
		}
	}
}

func TestWhatTheClientPassesOverOrFailsOnStillWorks(t *testing.T) {
	const openrc = "OS_AUTH_URL=https://k/v3 "
	for _, test := range []struct{ cloud, env, want string }{
		{"", openrc + "OS_USERNAME=u OS_PASSWORD=p", " DomainID:default "},
		{"", openrc + "OS_USER_ID=u OS_PASSWORD=p OS_ENDPOINT_TYPE=internalURL", "Availability:internal"},
		{"", openrc + "OS_USER_ID=u OS_PASSWORD=p OS_INSECURE=1", "insecure:true"},
		{"", openrc + "OS_TOKEN=t", "TokenID:t "},
		{"", openrc + "OS_USERNAME=u OS_APPLICATION_CREDENTIAL_ID=i OS_APPLICATION_CREDENTIAL_SECRET=s", "ApplicationCredentialSecret:s"},
		{"{auth: {auth_url: 'https://k', token: t, project_id: p}}", "", "TokenID:t "},
		{"{" + soundAuth + ", region_name: east}", "OS_REGION_NAME=west", "Region:west"},
		{"{" + soundAuth + "}", "OS_INSECURE=1", "insecure:false"},
	} {
		found, err := credentialsFrom(t, test.cloud, test.env)
		if err != nil {
			t.Fatalf("%s %s: %v", test.cloud, test.env, err)
		}
		if got := fmt.Sprintf("%+v %+v insecure:%v", found.auth, found.endpoint, found.tls.InsecureSkipVerify); !strings.Contains(got, test.want) {
			t.Errorf("%s %s: got %s, want %s", test.cloud, test.env, got, test.want)
		}
	}
}

func FuzzCloudConfig(f *testing.F) {
	f.Add("{regions: [{name: a, values: {auth: {auth_url: 'http://{region_name}'}}}], username: u, password: ", "}")
	f.Add("x: &x {password: ", "}\nauth: {<<: *x}\ninterface: [a]")
	f.Fuzz(func(t *testing.T, before, after string) {
		cloud, err := parseConfigFile("clouds.yaml", []byte(before+"hunter2"+after))
		if err == nil { // Not all of credentials, which would read whatever file the cloud names.
			c := newCloudConfig()
			c.overlay(cloud)
			c.chooseRegion()
			c.login()
			c.endpoint()
			err = c.err
		}
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error cites the password: %v", err)
		}
	})
}
