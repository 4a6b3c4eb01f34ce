package sim

import (
	"context"
	"fmt"

	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/tap"
)

// RunFaultyBroker runs one misbehaving broker on the real network and disk until ctx ends.
// It replaces config.Seams, and knows only the keys that the broker makes after it starts.
func RunFaultyBroker(ctx context.Context, config node.Config, behaviours ...fault.Behaviour) error {
	cluster, err := signing.ParseCluster([]byte(config.Broker.GetClusterFile()))
	if err != nil {
		return err
	}
	life, end := context.WithCancel(ctx)
	defer end()
	wiretap := tap.New(life, cluster, int(config.Broker.Slot), new(tap.Keyring), func(*tap.Tap, *fault.Message) {})
	implants := make([]tap.Implant, len(behaviours))
	for i, behaviour := range behaviours {
		implants[i].Behaviour = behaviour
		wiretap.Insert(&implants[i])
	}
	config.Seams = wiretap.Seams()
	broker, err := node.Start(config)
	if err != nil {
		return err
	}
	context.AfterFunc(life, func() { _ = broker.Close() })
	err = broker.Wait()
	for i := 0; i < len(implants) && config.Logger != nil; i++ {
		config.Logger.Info(fmt.Sprintf("behaviour %d fired %d times", i+1, implants[i].Fired.Load()))
	}
	return err
}
