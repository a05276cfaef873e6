package sqldb

// filteredRows is how many rows Filter holds at once.
const filteredRows = 32

// Filter yields at most limit of the rows that keep accepts, from those that read gives after a
// position. No connection is held while keep and yield run, so both may read the database.
func Filter[T any](after int64, limit int, keep func(T) bool, yield func(int64, T) bool, read func(after int64, limit int, yield func(int64, T) bool) error) error {
	for {
		var (
			positions []int64
			rows      []T
		)
		err := read(after, filteredRows, func(position int64, row T) bool {
			positions, rows = append(positions, position), append(rows, row)
			return true
		})
		if err != nil || len(rows) == 0 {
			return err
		}
		for i, row := range rows {
			after = positions[i]
			if !keep(row) {
				continue
			}
			limit--
			if !yield(after, row) || limit == 0 {
				return nil
			}
		}
	}
}
