// Smallest is the least that embeds meshlite: a node with one Go tool, served over HTTP.
//
//	smallest ADDRESS DATA-FOLDER
package main

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/meshlite/meshlite/runtime"
)

type arguments struct {
	Text string `json:"text"`
}

func main() {
	node, err := runtime.New(runtime.Config{DataDir: os.Args[2]})
	if err != nil {
		log.Fatal(err)
	}
	echo := func(_ context.Context, in arguments) (string, error) { return in.Text, nil }
	if err := runtime.AddFunc(node, "tools/echo", "Return the text", echo); err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServe(os.Args[1], node.Handler()))
}
