// Airport is a composite service that follows a reactor's plan, together with stand-ins for its components.
// It links nothing of Tocsin: all it knows is in the plan file.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8480", "the `address` to serve on")
	planFile := flag.String("plan", "rules.state/plan.json", "the reactor's plan `file`")
	flag.Parse()

	mux := http.NewServeMux()
	mux.Handle("GET /report", &reporter{planFile: *planFile, client: &http.Client{Timeout: time.Minute}})
	addStandIns(mux)
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("ready http://%s/report?airport=DUB\n", listener.Addr())
	server := &http.Server{Handler: http.NewCrossOriginProtection().Handler(mux), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}
