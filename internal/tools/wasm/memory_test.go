package wasm

import "testing"

func TestBudgetIsNeverOverspentAndOneCallCanAlwaysFinish(t *testing.T) {
	b := newBudget(Settings{MemoryMiB: 8, TotalMemoryMiB: 12})
	call := func(parent *instance) *instance {
		in := &instance{parent: parent}
		in.memory.in = in
		return in
	}
	first, second, third := call(nil), call(nil), call(nil)
	want := func(in *instance, mib uint64, waits, stuck bool) <-chan struct{} {
		t.Helper()
		freed, hopeless := b.take(&in.memory, mib<<20)
		if (freed != nil) != waits || hopeless != stuck {
			t.Fatalf("for %d MiB: waits %v, stuck %v", mib, freed != nil, hopeless)
		}
		return freed
	}
	want(first, 3, false, false)
	want(second, 2, false, false) // It borrows.
	want(second, 6, false, false)
	want(call(second), 2, true, true)
	freed := want(third, 2, true, false)
	b.giveBack(&first.memory)
	<-freed
	want(third, 4, false, false)
	want(third, 1, true, false)
	b.giveBack(&second.memory)
	want(third, 4, false, false)
}
