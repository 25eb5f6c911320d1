package topictree

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"holdfast/router"
)

func randomPath(random *rand.Rand, validate func(string) error, levels ...string) string {
	for {
		path := make([]string, 1+random.IntN(4))
		for i := range path {
			path[i] = levels[random.IntN(len(levels))]
		}
		if joined := strings.Join(path, "/"); validate(joined) == nil {
			return joined
		}
	}
}

func TestTreesAgreeWithPlainMatching(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var filters Filters[string]
	var topics Topics[string]
	storedFilters, storedTopics := map[string]bool{}, map[string]bool{}

	toggle := func(tree *tree[string], stored map[string]bool, path string) {
		if _, ok := tree.Get(path); ok != stored[path] || tree.Delete(path) != ok {
			t.Fatalf("%q: stored is %v", path, stored[path])
		}
		if stored[path] {
			delete(stored, path)
		} else {
			tree.Set(path, path)
			stored[path] = true
		}
	}
	check := func(query string, match func(string, func(string) bool), stored map[string]bool, matches func(string) bool) {
		got := slices.Sorted(func(yield func(string) bool) { match(query, yield) })
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(stored)), func(path string) bool { return !matches(path) })
		if !slices.Equal(got, want) {
			t.Fatalf("%q matched %q, want %q", query, got, want)
		}
	}
	for range 1000 {
		filter := randomPath(random, router.ValidateFilter, "a", "", "$s", "+", "#")
		topic := randomPath(random, router.ValidateTopic, "a", "b", "", "$s")
		toggle(&filters.tree, storedFilters, filter)
		toggle(&topics.tree, storedTopics, topic)
		check(topic, filters.Match, storedFilters, func(stored string) bool { return router.Match(stored, topic) })
		check(filter, topics.Match, storedTopics, func(stored string) bool { return router.Match(filter, stored) })
	}

	for _, topic := range slices.Collect(topics.All) {
		topics.Delete(topic)
	}
	if topics.Len() != 0 || !topics.root.isEmpty() {
		t.Errorf("an emptied tree keeps %d values, or a branch", topics.Len())
	}
}
