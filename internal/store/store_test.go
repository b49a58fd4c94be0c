package store

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/portico-proxy/portico/internal/model"
)

func TestFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := model.Name{Namespace: "shop", Name: "db"}
		first, second := &model.Outcome{Service: db}, &model.Outcome{Service: db}
		b := New()
		post := func(o *model.Outcome) { b.Post(map[model.Name]Entry{db: {Outcome: o}}) }
		var brief, lasting []model.Change

		post(first)
		ctx, cancel := context.WithCancel(t.Context())
		b.Follow(ctx, func(c model.Change) { brief = append(brief, c) })
		b.Follow(t.Context(), func(c model.Change) { lasting = append(lasting, c) })
		post(second)
		cancel()
		synctest.Wait()
		post(nil)

		want := []model.Change{{Service: db, New: first}, {Service: db, Old: first, New: second}, {Service: db, Old: second}}
		if !slices.Equal(lasting, want) {
			t.Errorf("got %v, want %v", lasting, want)
		}
		if !slices.Equal(brief, want[:2]) {
			t.Errorf("a follower that left got %v, want %v", brief, want[:2])
		}
	})
}
