// Command receive runs in the libvirt lab's guest. It opens a connection, greets once, and from then
// on only listens, so that nothing but a conntrack entry lets the server's packets in.
//
//	receive NETWORK ADDRESS
package main

import (
	"io"
	"log"
	"net"
	"os"
)

func main() {
	conn, err := net.Dial(os.Args[1], os.Args[2])
	if err == nil {
		_, err = io.WriteString(conn, "hello")
	}
	if err == nil {
		_, err = io.Copy(os.Stdout, conn)
	}
	log.Fatal(err)
}
