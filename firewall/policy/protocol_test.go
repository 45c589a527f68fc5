package policy

import "testing"

func TestParseProtocol(t *testing.T) {
	for text, want := range map[string]Octet{
		"TCP": Exactly(6), "6": Exactly(6), "any": {}, "ip": Exactly(0), "icmpv6": Exactly(58), "255": Exactly(255),
	} {
		if got, err := ParseProtocol(text); err != nil || got != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "256", "-1", "0x6", "ssh"} {
		if got, err := ParseProtocol(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func TestEveryProtocolsNameReadsBack(t *testing.T) {
	for number := range 256 {
		name := ProtocolName(uint8(number))
		if got, err := ParseProtocol(name); err != nil || got != Exactly(uint8(number)) {
			t.Errorf("%d is called %q, which gives %v, %v", number, name, got, err)
		}
	}
	for _, name := range ProtocolNames() {
		if got, err := ParseProtocol(name); err != nil || !got.Set {
			t.Errorf("%q gives %v, %v", name, got, err)
		}
	}
}

func TestOnlyICMPRequestsHaveAReply(t *testing.T) {
	replies := map[[2]uint8]uint8{
		{ICMP, 8}: 0, {ICMP, 13}: 14, {ICMP, 15}: 16, {ICMP, 17}: 18, {ICMPv6, 128}: 129, {ICMPv6, 139}: 140,
	}
	for _, protocol := range []uint8{ICMP, ICMPv6, TCP} {
		for icmpType := range 256 {
			want, wantRequest := replies[[2]uint8{protocol, uint8(icmpType)}]
			if got, isRequest := ICMPReply(protocol, uint8(icmpType)); got != want || isRequest != wantRequest {
				t.Errorf("protocol %d, type %d gives %d, %v", protocol, icmpType, got, isRequest)
			}
		}
	}
}

func TestParseEthertype(t *testing.T) {
	for _, text := range []string{"0x88cc", " 0X88CC ", "35020"} {
		if got, err := ParseEthertype(text); err != nil || got != 0x88cc {
			t.Errorf("%q gives %#x, %v", text, got, err)
		}
	}
	for _, text := range []string{"88cc", "0x10000", ""} {
		if got, err := ParseEthertype(text); err == nil {
			t.Errorf("%q gives %#x", text, got)
		}
	}
}

func TestImpliedFamily(t *testing.T) {
	for want, rules := range map[Family][]Rule{
		IPv4: {{}, {Protocol: Exactly(ICMP)}, {Protocol: Exactly(41), RemotePrefix: prefix("10.0.0.0/8")}},
		IPv6: {{Protocol: Exactly(ICMPv6)}, {RemotePrefix: prefix("::/0")}},
	} {
		for _, rule := range rules {
			if got := rule.ImpliedFamily(); got != want {
				t.Errorf("%+v implies %s", rule, got)
			}
		}
	}
}
