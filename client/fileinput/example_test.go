package fileinput_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
)

func Example() {
	file := strings.NewReader("Product;Level;Build\r\nmaps;0,75;007\r\nweather;high;008\r\n")
	rows, err := fileinput.NewReader(file, fileinput.Options{
		Map:      map[string]string{"service": "product", "value": "level"},
		Defaults: map[string]string{"type": client.ThreatLevelChange},
	})
	if err != nil {
		log.Fatal(err)
	}
	for {
		row, err := rows.Next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				fmt.Println(err)
			}
			return
		}
		fmt.Println(row.Notification.Service, row.Notification.Value, row.Notification.Attributes["Build"])
	}
	// Output:
	// maps 0.75 007
	// line 3, column 2 ("Level"): the value of a ThreatLevelChange must be a number from 0 to 1, not "high"
}
