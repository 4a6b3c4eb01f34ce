package sim_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/sim"
	"github.com/tocsin/tocsin/sim/fault"
)

// A new kind of attack: a broker that spoils its vouches.
func ExampleRun_newBehaviour() {
	miscount := fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		if reply, ok := message.Body.(*api.ReadReply); ok && reply.Vouch != nil {
			reply.Vouch.Count++
			intruder.Fired()
		}
	})
	scenario, err := sim.Parse([]byte(`
version: 1
name: miscount
steps:
  - {do: compromise, on: leader, with: miscount}
  - {do: await, until: fired}
  - {do: refresh, on: follower}
`))
	if err != nil {
		log.Fatal(err)
	}
	result, err := sim.Run(context.Background(), scenario, sim.Options{
		Behaviours: map[string]func() fault.Behaviour{"miscount": func() fault.Behaviour { return miscount }},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Passed, result.Violations)
	// Output: true []
}
