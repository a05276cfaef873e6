package reconnect_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/toolsidecar/toolsidecar/internal/serve/reconnect"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestSlowFailuresDoNotRenewThePatience(t *testing.T) {
	t.Parallel()
	tries := 0
	err := reconnect.Loop{Conn: st.Dial(t, st.Start(t).Addresses[0], ""), Patience: 500 * time.Millisecond}.Do(t.Context(), func() (bool, error) {
		tries++
		if tries > 2 {
			return false, nil
		}
		time.Sleep(1050 * time.Millisecond)
		return false, status.Error(codes.Unavailable, "slow")
	})
	st.Equal(t, "the code", status.Code(err), codes.Unavailable)
}

func TestKeysSortByTime(t *testing.T) {
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = reconnect.NewKey()
	}
	st.Equal(t, "sorted", slices.IsSorted(keys), true)
}
