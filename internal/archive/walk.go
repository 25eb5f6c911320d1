package archive

import "context"

// walkPageRows keeps each read short, so that a long export never holds back the writer's checkpoints.
const walkPageRows = 1000

// Walk passes a selection to visit, page by page, newest first. Here Limit may
// be of any size, and 0 means all. If rows remain, it returns the Before that
// continues the walk.
func (r Reader) Walk(ctx context.Context, selection Selection, visit func([]Row) error) (next string, err error) {
	for limit, seen := selection.Limit, 0; ; {
		if selection.Limit = walkPageRows; limit != 0 {
			selection.Limit = min(limit-seen, walkPageRows)
		}
		page, err := r.List(ctx, selection)
		if err != nil {
			return "", err
		}
		if err := visit(page.Rows); err != nil {
			return "", err
		}
		if seen += len(page.Rows); page.Next == "" || limit != 0 && seen >= limit {
			return page.Next, nil
		}
		selection.Before = page.Next
	}
}
