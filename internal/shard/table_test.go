package shard

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTableAgreesWithAMap(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	var table Table[int]
	model := map[Key]int{}
	for step := range 50_000 {
		key := KeyOf(strconv.Itoa(dice.IntN(3000)))
		value := table.Get(key)
		want, known := model[key]
		require.Equal(t, known, value != nil, "step %d", step)
		if !known {
			value = table.Add(key)
		}
		require.Equal(t, want, *value)
		*value, model[key] = step, step

		if dice.IntN(500) == 0 {
			oldest := step - dice.IntN(2000) + 100
			table.Sweep(func(v *int) bool { return *v < oldest })
			for k, v := range model {
				if v < oldest {
					delete(model, k)
				}
			}
			got := map[Key]int{}
			for k, v := range table.All() {
				got[k] = *v
			}
			require.Equal(t, model, got)
			require.LessOrEqual(t, len(table.slots), max(3*len(model), 1), "memory follows the keys")
		}
	}
}
