package sqldb

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestClockFollowsTheDatabasesAndDoesNotJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &DB{lease: new(lease)}
		for _, c := range []struct{ ahead, want time.Duration }{
			{30 * time.Millisecond, 0}, {time.Hour, time.Hour}, {time.Hour - 30*time.Millisecond, time.Hour}, {-time.Minute, -time.Minute},
		} {
			db.lease.compareClocks(time.Now(), time.Now().Add(c.ahead))
			if db.Skew() != c.want {
				t.Errorf("with the database %v ahead the skew is %v, want %v", c.ahead, db.Skew(), c.want)
			}
		}
	})
}
