package admin

import (
	"context"
	"net/http"

	"holdfast/internal/api"
)

// HandleReload adds the plan and reload routes.
func (routes *Routes) HandleReload(reloader api.Reloader) {
	routes.Handle("POST /api/v1/plan", withFile(reloader.Plan))
	routes.Handle("POST /api/v1/reload", withFile(reloader.Apply))
}

func withFile[Reply api.Plan | api.Reloaded](answer func(context.Context, string) (Reply, error)) http.Handler {
	return JSON(func(r *http.Request) (reply Reply, err error) {
		request, err := Body[api.ReloadRequest](r)
		if err != nil {
			return reply, err
		}
		return answer(r.Context(), request.File)
	})
}
