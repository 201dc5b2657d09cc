package queue

import (
	"bytes"
	"slices"
	"testing"
)

func TestRevocationPages_BringEachRecordOnceAndStartAgainForAnotherList(t *testing.T) {
	t.Parallel()
	list := &endedList{digest: "a"}
	for i := range 1000 {
		list.sealed = append(list.sealed, bytes.Repeat([]byte{byte(i)}, 700))
	}
	var got [][]byte
	page, pages := revocationPage{More: true}, 0
	for ; page.More; pages++ {
		page = list.page(page.Cursor)
		got = append(got, page.Records...)
	}
	if pages != 3 || !slices.EqualFunc(got, list.sealed, bytes.Equal) {
		t.Errorf("%d pages brought %d records, want 3 with the %d of the list", pages, len(got), len(list.sealed))
	}
	if again := list.page(page.Cursor); len(again.Records) > 0 || again.More {
		t.Errorf("an agent that has them all got %d more", len(again.Records))
	}
	for _, cursor := range []string{"b:1000", "a:1001", "a:-1", "1000"} {
		if first := list.page(cursor); len(first.Records) == 0 || !bytes.Equal(first.Records[0], list.sealed[0]) {
			t.Errorf("the cursor %q did not start from the beginning", cursor)
		}
	}
}
