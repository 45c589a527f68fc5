// Command talk runs in the libvirt lab's guest, and holds conversations in which one side does all
// of the talking. Nothing but a conntrack entry then says who began.
//
//	talk listen NETWORK ADDRESS    connect, greet once, and print what comes
//	talk answer NETWORK ADDRESS    wait for a datagram, and answer it again and again
package main

import (
	"io"
	"log"
	"net"
	"os"
	"time"
)

func main() {
	log.Fatal(map[string]func(network, address string) error{"listen": listen, "answer": answer}[os.Args[1]](os.Args[2], os.Args[3]))
}

func listen(network, address string) error {
	conn, err := net.Dial(network, address)
	if err == nil {
		_, err = io.WriteString(conn, "hello")
	}
	if err == nil {
		_, err = io.Copy(os.Stdout, conn)
	}
	return err
}

func answer(network, address string) error {
	socket, err := net.ListenPacket(network, address)
	if err != nil {
		return err
	}
	_, peer, err := socket.ReadFrom(make([]byte, 1))
	for n := 0; n < 100_000 && err == nil; n++ {
		_, err = socket.WriteTo([]byte("more"), peer)
		time.Sleep(20 * time.Millisecond)
	}
	return err
}
