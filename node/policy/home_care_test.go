package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
)

func reading(patient string, pulse float64, place string) client.Notification {
	n := client.Notification{Channel: "homes", Service: "sensors", Type: "vital_signs", Value: client.Text("reading"), Attributes: attributes("patient_id", patient, "place", place)}
	n.Attributes["pulse"] = client.Number(pulse)
	return n
}

func emergency(active string) client.Notification {
	return client.Notification{Channel: "homes", Service: "sensors", Type: "emergency", Value: client.Text("fall"), Attributes: attributes("patient_id", "p1", "active", active)}
}

func care(active string) client.Notification {
	return client.Notification{Channel: "registry", Service: "clinic", Type: "care", Value: client.Text("changed"), Attributes: attributes("doctor", "doctor", "patient_id", "p1", "active", active)}
}

func TestHomeCare(t *testing.T) {
	e := start(t, "home-care", nil, []string{"vital_signs", "emergency"}, principal("doctor"), principal("registrar", "registrar"),
		&api.Principal{Name: "home-1", Attributes: map[string]string{"patient": "p1"}},
		&api.Principal{Name: "home-2", Attributes: map[string]string{"patient": "p2"}})
	patient := client.Query{Channel: "homes", Attributes: attributes("patient_id", "p1")}
	e.mayNotRead("doctor", patient)
	e.publish("registrar", care("true"))
	e.mayNotRead("doctor", client.Query{Channel: "homes", Attributes: attributes("patient_id", "p2")})
	e.mayNotPublish("home-2", emergency("true"))
	doctor := e.subscribe("doctor", patient)

	e.publish("home-1", reading("p1", 72, "home"), reading("p1", 118, "station"))
	e.publish("home-2", reading("p2", 65, "home"))
	doctor.expect("#1 vital_signs patient_id=p1 place=HOME pulse=OK (transformed)", "#2 vital_signs patient_id=p1 place=NOT HOME pulse=CHECK (transformed)")

	// The newcomer must replay what was published before it existed.
	e.Refresh(refreshedSlot)
	e.publish("home-1", emergency("true"), reading("p1", 140, "station"))
	doctor.expect(
		"#1 vital_signs by=home-1 patient_id=p1 place=home pulse=72 service=sensors value=reading (replayed)",
		"#2 vital_signs by=home-1 patient_id=p1 place=station pulse=118 service=sensors value=reading (replayed)",
		"#4 emergency active=true by=home-1 patient_id=p1 service=sensors value=fall",
		"#5 vital_signs by=home-1 patient_id=p1 place=station pulse=140 service=sensors value=reading",
	)
	last := e.publish("home-1", emergency("false"), reading("p1", 70, "home"))
	doctor.expect("#6 emergency active=false by=home-1 patient_id=p1 service=sensors value=fall", "#7 vital_signs patient_id=p1 place=HOME pulse=OK (transformed)")

	// No test can wait two hours, so a shorter window shows that older readings stay out.
	e.apply(strings.Replace(e.policy, "last: 2h", "last: 1s", 1))
	e.eventually("the readings are a second old", func() bool { return e.publish("registrar", care("true")).Sub(last) > time.Second })
	e.publish("home-1", reading("p1", 55, "home"), emergency("true"))
	doctor.expect(
		"#8 vital_signs patient_id=p1 place=HOME pulse=CHECK (transformed)",
		"#8 vital_signs by=home-1 patient_id=p1 place=home pulse=55 service=sensors value=reading (replayed)",
		"#9 emergency active=true by=home-1 patient_id=p1 service=sensors value=fall",
	)

	e.publish("registrar", care("false"))
	e.publish("home-1", reading("p1", 71, "home"))
	doctor.expectEnd()
	e.mayNotRead("doctor", patient)
}
