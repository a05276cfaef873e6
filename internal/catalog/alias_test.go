package catalog_test

import (
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
)

func TestAliasIsAdvisedOnlyForTheSameMeaning(t *testing.T) {
	for names, want := range map[[2]string]bool{
		{"get_order", "lookup_order"}:                    true,
		{"orderFetch", "mcp__shop__get_order"}:           true,
		{"find_orders", "search_orders"}:                 true,
		{"cancel_order", "lookup_order"}:                 false,
		{"cancel_order", "delete_order"}:                 false,
		{"set_order", "get_order"}:                       false,
		{"delete_orders", "delete_order"}:                false,
		{"copy_remote_to_local", "copy_local_to_remote"}: false,
	} {
		if got := catalog.MeansTheSame(names[0], names[1]); got != want {
			t.Errorf("%v: %t", names, got)
		}
	}
}
