package admin

import (
	"net/http"

	"holdfast/internal/api"
)

// HandleSessionTasks adds the routes of `migrate`, `session` and `ledger`.
func (routes *Routes) HandleSessionTasks(runner api.TaskRunner) {
	routes.Handle("POST /api/v1/ledger/reread", JSON(func(r *http.Request) (struct{}, error) {
		runner.RereadLedger(r.Context())
		return struct{}{}, nil
	}))
	for _, task := range []api.SessionTask{api.TaskDrain, api.TaskVerify, api.TaskReset, api.TaskRetire} {
		routes.Handle("POST /api/v1/sessions/{name}/"+string(task), JSON(func(r *http.Request) (api.TaskResult, error) {
			request, err := Body[api.TaskRequest](r)
			if err != nil {
				return api.TaskResult{}, err
			}
			if request.Abandon && task != api.TaskRetire {
				return api.TaskResult{}, api.Errorf(api.Invalid, "only retire takes \"abandon\"")
			}
			return runner.RunTask(r.Context(), r.PathValue("name"), task, request)
		}))
	}
}
