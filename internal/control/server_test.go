package control

import (
	"errors"
	"testing"
)

func TestUnmountThatOutlastsTheDaemonStillHearsHowItClosed(t *testing.T) {
	dir := t.TempDir()
	server, err := Listen(Daemon{Dir: dir, Unmounted: func() bool { return false }})
	if err != nil {
		t.Fatal(err)
	}
	conn, err := Target{Store: dir}.dial(t.Context())
	if conn == nil {
		t.Fatal("no connection: ", err)
	}
	defer conn.Close()
	err = conn.AwaitClose(t.Context(), func() error {
		server.Drain()
		server.Close(errors.New("the outcome"))
		return nil
	})
	if err == nil || err.Error() != "the outcome" {
		t.Fatalf("got %v", err)
	}
}
