package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

func Example() {
	clusterFile, keyFile, stop := devCluster() // cluster.json and publisher.key, as `tocsin dev` writes them
	defer stop()

	cluster, err := signing.LoadCluster(clusterFile)
	if err != nil {
		log.Fatal(err)
	}
	key, err := signing.LoadKey(keyFile)
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(cluster, client.Options{Key: key})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx := context.Background()
	alerts, err := c.Subscribe(ctx, client.Query{
		Type: client.ThreatLevelChange, Where: "e.value > 0.5",
		OnNotice: func(notice client.Notice) { log.Print(notice) }, // a stale feed, a lying broker
	})
	if err != nil {
		log.Fatal(err)
	}
	defer alerts.Close()

	if _, err := c.Publish(ctx, client.Notification{
		Service: "https://maps.example/v1", Type: client.ThreatLevelChange, Subtype: "DDoS attack", Value: client.Number(1),
	}); err != nil {
		log.Fatal(err)
	}
	alert, err := alerts.Next(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(alert.Offset, alert.Publisher, alert.Service, alert.Subtype, alert.Value)
	// Output: 1 publisher https://maps.example/v1 DDoS attack 1
}

// An ID makes it safe to send a notification again, whatever became of the first attempt.
func ExampleClient_Publish() {
	c, _, stop := devClient()
	defer stop()

	patched := client.Notification{Service: "maps", Type: client.SecurityPropertyChange, Value: client.Text("patched"), ID: "ticket-17"}
	for range 2 {
		result, err := c.Publish(context.Background(), patched)
		switch {
		case errors.Is(err, client.ErrUnknown), errors.Is(err, client.ErrUnavailable):
			fmt.Println("try again later")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(result.Outcome, "at offset", result.Offset)
		}
	}
	// Output:
	// accepted at offset 1
	// duplicate at offset 1
}

func ExamplePublisher() {
	c, _, stop := devClient()
	defer stop()

	ctx := context.Background()
	publisher, err := c.NewPublisher(client.PublisherOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close()
	var sent []client.Pending
	for i := range 10000 {
		pending, err := publisher.Send(ctx, client.Notification{Service: "meter", Type: client.ContextChange, Value: client.Number(float64(i))})
		if err != nil {
			log.Fatal(err)
		}
		sent = append(sent, pending)
	}
	var last client.Result
	for _, pending := range sent {
		if last, err = pending.Wait(ctx); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("the last has offset", last.Offset)
	// Output: the last has offset 10000
}

// A stored cursor resumes just after its delivery.
func ExampleSubscription_All() {
	c, _, stop := devClient()
	defer stop()

	ctx := context.Background()
	from := client.Beginning()
	for _, state := range []string{"degraded", "restored"} {
		if _, err := c.Publish(ctx, client.Notification{Service: "maps", Type: client.ServiceChange, Value: client.Text(state)}); err != nil {
			log.Fatal(err)
		}
		news, err := c.Subscribe(ctx, client.Query{Service: "maps", From: from, To: client.Now()})
		if err != nil {
			log.Fatal(err)
		}
		for delivery, err := range news.All(ctx) {
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(delivery.Offset, delivery.Value)
		}
		from = client.AtCursor(news.Cursor())
		news.Close()
	}
	// Output:
	// 1 degraded
	// 2 restored
}

func ExampleReceipt_Verify() {
	c, cluster, stop := devClient()
	result, err := c.Publish(context.Background(), client.Notification{Service: "maps", Type: client.TrustLevelChange, Value: client.Number(0.2)})
	if err != nil {
		log.Fatal(err)
	}
	receipt, err := result.Receipt()
	if err != nil {
		log.Fatal(err)
	}
	line, err := json.Marshal(receipt)
	if err != nil {
		log.Fatal(err)
	}
	stop() // The rest needs only the cluster file.

	var kept client.Receipt
	if err := json.Unmarshal(line, &kept); err != nil {
		log.Fatal(err)
	}
	fmt.Println(kept.Verify(cluster))
	kept.Notification.Value = client.Number(0.9)
	fmt.Println(kept.Verify(cluster))
	// Output:
	// <nil>
	// not authentic: the content is not what its publisher signed
}

func ExampleParseTopic() {
	query, err := client.ParseTopic("pub.http://maps.example/v1.ThreatLevelChange.*")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(query.Channel, query.Service, query.Type)
	// Output: pub http://maps.example/v1 ThreatLevelChange
}
