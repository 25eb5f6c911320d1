package runtime

import (
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api"
)

func clusterDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_cluster_"+name, help, labels, nil)
}

var (
	hasLeaderDesc  = clusterDesc("has_leader", "1 while this member knows of a leader that serves.")
	isLeaderDesc   = clusterDesc("is_leader", "1 while this member leads.")
	membersDesc    = clusterDesc("members", "Members, those that are joining included.")
	reachableDesc  = clusterDesc("member_reachable", "1 while the member answers this one.", "member")
	inSyncDesc     = clusterDesc("member_in_sync", "1 while the member votes and keeps up with the leader.", "member")
	behindDesc     = clusterDesc("member_behind_entries", "Entries that the leader has and the member has not.", "member")
	sameConfigDesc = clusterDesc("member_same_config", "0 if the member's routes, sessions, users or ACLs differ from the leader's.", "member")
	termDesc       = clusterDesc("term", "The number of the latest election. It rises with each, won or not.")
	refillsDesc    = clusterDesc("refills_total", "Times that this member has taken a whole copy from the leader.")
	relayedDesc    = clusterDesc("relayed_clients", "Clients that dialled this member and are passed to the leader.")
	refusedDesc    = clusterDesc("refused_clients_total", "Clients that this member turned away for want of a leader.")
)

// clusterMetrics are one member's own view, so a scrape never waits for another member.
type clusterMetrics struct{ *front }

func (clusterMetrics) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		hasLeaderDesc, isLeaderDesc, membersDesc, reachableDesc, inSyncDesc, behindDesc, sameConfigDesc, termDesc, refillsDesc, relayedDesc, refusedDesc,
	} {
		descs <- desc
	}
}

func (c clusterMetrics) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	flag := func(desc *prometheus.Desc, holds bool, labels ...string) {
		gauge(desc, map[bool]float64{true: 1}[holds], labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value))
	}
	r := c.survey.runtime
	cluster, view, clients := c.survey.describe(), r.cluster.Status(), c.relay.Stats()
	flag(hasLeaderDesc, reporter{r}.Level() != api.LevelLive)
	flag(isLeaderDesc, cluster.Role == api.RoleLeader)
	gauge(membersDesc, float64(len(cluster.Members)))
	for _, m := range cluster.Members {
		flag(reachableDesc, m.Reachable, m.NodeID)
		flag(inSyncDesc, m.InSync, m.NodeID)
		gauge(behindDesc, float64(m.Behind), m.NodeID)
		flag(sameConfigDesc, m.SameConfig, m.NodeID)
	}
	gauge(termDesc, float64(view.Elections))
	counter(refillsDesc, view.Refills)
	gauge(relayedDesc, float64(clients.Relayed))
	counter(refusedDesc, clients.Refused)
}
