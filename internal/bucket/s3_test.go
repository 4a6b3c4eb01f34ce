package bucket

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
)

func TestAListingCannotFillTheMemory(t *testing.T) {
	list := func(names ...string) ([]Object, error) {
		store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "<ListBucketResult><Contents><Key>%s</Key></Contents></ListBucketResult>", strings.Join(names, "</Key></Contents><Contents><Key>"))
		}))
		defer store.Close()
		objects, err := Open(&peerapi.ArchiveAccess{Location: store.URL + "/history", AccessKey: "a", SecretKey: "s"})
		testkit.Check(t, err)
		return objects.List(t.Context(), "a/")
	}
	if objects, err := list("a/"+strings.Repeat("x", 1000), "a/b"); err != nil || len(objects) != 1 || objects[0].Name != "a/b" {
		t.Errorf("a long name and a short one give %d objects: %v", len(objects), err)
	}
	if _, err := list("a/" + strings.Repeat("x", 3<<20)); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("a page of 3 MiB gives %v", err)
	}
}

func TestAnObjectMayBeLargerThanAListing(t *testing.T) {
	want := strings.Repeat("x", 2*maxAnswerBytes)
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Now(), strings.NewReader(want))
	}))
	defer store.Close()
	objects, err := Open(&peerapi.ArchiveAccess{Location: store.URL + "/history", AccessKey: "a", SecretKey: "s"})
	testkit.Check(t, err)
	if data, err := objects.Read(t.Context(), "a/b", 0, uint64(len(want))); err != nil || string(data) != want {
		t.Fatalf("%d bytes: %v", len(data), err)
	}
}
