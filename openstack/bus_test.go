package openstack

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTransportURLs(t *testing.T) {
	const (
		rabbit     = "[DEFAULT]\ntransport_url = rabbit://a\n[oslo_messaging_rabbit]\n"
		plain      = "[{a:5672 guest guest}] / false"
		overTLS    = "[{a:5672 guest guest}] / true"
		noSuchFile = ": cannot read the CA: open /no/such/file: no such file or directory"
	)
	for _, test := range []struct{ text, want string }{
		{"rabbit://u:p%40w@a,v:q@[::1]:99/nova\n", "[{a:5672 u p@w} {[::1]:99 v q}] nova false"},
		{"rabbit://a:,/?ssl=on", overTLS},
		{"[DEFAULT]\n#transport_url = rabbit://old\ntransport_url = rabbit://a//\n[oslo_messaging_rabbit]\nssl = True\n", overTLS},
		{"transport_url=rabbit://a\n[oslo_messaging_rabbit]\n#ssl = true\n[other]\nssl = true", plain},
		{"[oslo_messaging_notifications]\ntransport_url = rabbit://wrong\n" + rabbit, plain},
		{"[DEFAULT]\ntransport_url = rabbit://old\n" + rabbit, plain},
		{"[DEFAULT]\nbroker = a\ntransport_url = 'rabbit://u:p$$;w@$broker'", "[{a:5672 u p$;w}] / false"},
		{rabbit + "ssl = yes", overTLS},
		{rabbit + "ssl = yes\n[Oslo_Messaging_Rabbit]\nssl = off", plain},
		{rabbit + "rabbit_use_ssl = 1", overTLS},
		{rabbit + "ssl_ca_file = /no/such/file", plain},
		{"[DEFAULT]\ntransport_url = rabbit://a/?ssl=no\n[oslo_messaging_rabbit]\nssl = yes", plain},
		{rabbit + "ssl = yes\nkombu_ssl_ca_certs = /no/such/file", "ssl_ca_file" + noSuchFile},
		{rabbit + "ssl = maybe", "must be true or false"},
		{rabbit + "ssl", "line 4"},
		{"[oslo_messaging_notifications]\ntransport_url = rabbit://wrong", "transport_url under [DEFAULT]"},
		{"rabbit:///", "no host"},
	} {
		bus, err := ParseBus(test.text)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(bus.brokers, " ", bus.virtualHost, " ", bus.tls != nil)
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%q gives %s, want %s", test.text, got, test.want)
		}
	}
}

func FuzzParseBus(f *testing.F) {
	f.Add("rabbit://u:", "@a:1,b/v")
	f.Add("[DEFAULT]\ntransport_url = rabbit://u:", "@a\n")
	f.Add("amqp://u:", "/x@a:port")
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(before+after, "ssl_") { // That would read whatever file it names.
			return
		}
		if _, err := ParseBus(before + "hunter2" + after); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error cites the password: %v", err)
		}
	})
}

func TestBusSpeaksAMQPInsideVerifiedTLS(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	broker, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: certified.TLS.Certificates})
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err != nil || os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}), 0o600) != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	for options, want := range map[string]string{"&ssl_ca_file=" + authority: "AMQP", "": ""} {
		greeting := make(chan string)
		go func() {
			conn, _ := broker.Accept()
			data, _ := io.ReadAll(io.LimitReader(conn, 4))
			_ = conn.Close()
			greeting <- string(data)
		}()
		bus, _ := ParseBus(fmt.Sprintf("rabbit://%s/?ssl=true%s", broker.Addr(), options))
		if _, err := bus.dial(t.Context(), bus.brokers[0]); err == nil || <-greeting != want {
			t.Errorf("with %q the broker did not hear %q", options, want)
		}
	}
}

// ruleMessage is a real one, about a new rule.
func ruleMessage(t testing.TB) []byte {
	var captured []struct{ Body json.RawMessage }
	data, _ := os.ReadFile("../fixtures/neutron/amqp-rule-create.json")
	if err := json.Unmarshal(data, &captured); err != nil {
		t.Fatal(err)
	}
	return captured[len(captured)-1].Body
}

func TestOnlyMessagesAboutThisHostWakeIt(t *testing.T) {
	events, ok := parseMessage(ruleMessage(t))
	if !ok {
		t.Fatal("the message was not understood")
	}
	for group, want := range map[value]cause{"5510ef23-4142-4e3f-aae5-45272eacd2b9": ruleChanged, "another": polled} {
		if got := (&snapshot{groups: []neutronGroup{{ID: group}}}).interests().weigh(events[0]); got != want {
			t.Errorf("with group %s the cause is %d, want %d", group, got, want)
		}
	}
}

func FuzzParseMessage(f *testing.F) {
	f.Add(ruleMessage(f))
	f.Fuzz(func(t *testing.T, body []byte) {
		if events, ok := parseMessage(body); ok != (len(events) > 0) {
			t.Errorf("%v with %d events", ok, len(events))
		}
	})
}

func TestEveryVersionOfAnExchangeIsBound(t *testing.T) {
	exchanges := map[string]bool{}
	for _, name := range strings.Fields("SecurityGroupRule-1.2 SecurityGroupRule-1.3 SecurityGroup-1.5 Port-1.7 Port-1.10 Port-1.14 Port-1.17") {
		exchanges["neutron-vo-"+name+"_fanout"] = true
	}
	err := bindAll(func(exchange string) (bool, error) {
		defer delete(exchanges, exchange)
		return exchanges[exchange], nil
	})
	if err != nil || len(exchanges) > 0 {
		t.Errorf("these are not bound: %v (%v)", exchanges, err)
	}
}
