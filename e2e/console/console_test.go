// Package console_test drives the web console in headless Chromium.
package console_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The scenarios share one Chromium, whose start costs more than any of them.
func TestConsole(t *testing.T) {
	devToolsURL := startChromium(t)
	for name, scenario := range map[string]func(*testing.T, *browser){
		"sign-in":  signInOutageAndSignOut,
		"trouble":  troubleIsShownAndDeadLettersAreRedriven,
		"hostile":  hostileTextStaysText,
		"search":   archiveSearchAndLiveLists,
		"routes":   manyRoutesMoveToATable,
		"retained": retainedValuesOpenWhole,
		"clients":  clientsAreFoundShownAndActedOn,
		"letters":  deadLettersAreActedOnAsConfirmed,
		"outage":   anOutageStatesNothingUnknownAndEnds,
		"losses":   routesThatLoseOrDrainSaySo,
		"archive":  archivePagesGoBothWays,
		"live":     liveTopicsTraceAndExplain,
		"cluster":  membersAreShownWithAndWithoutALeader,
		"demo":     demoLink,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := openWindow(t, devToolsURL)
			scenario(t, b)
			b.open("about:blank")
		})
	}
}

func token(t *testing.T, node *rig.Node) string {
	content, err := os.ReadFile(node.Admin().TokenFile)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(content))
}

func signIn(t *testing.T, b *browser, node *rig.Node) {
	b.open("http://" + node.AdminAddress + "/#token=" + token(t, node))
	b.see("nav a", "Overview")
}

func signInOutageAndSignOut(t *testing.T, b *browser) {
	node := rig.Start(t, "node_id: edge-7")
	home := "http://" + node.AdminAddress + "/"
	b.open(home)
	b.see("#sign-in", "Admin token")
	b.submit("#token", "wröng€")
	b.see("[role=alert]", "refused that token")
	b.screenshot("sign-in")
	b.submit("#token", token(t, node)+" ")
	b.see("header", "edge-7", "full")
	b.see("#flow", "No sessions in the config", node.Address)
	b.click("nav a", "Archive")
	b.see("main", "The archive is off")

	b.open(home + "?again")
	b.see("header", "edge-7")
	node.Kill()
	b.see("[role=alert]", "does not answer")
	node.Start()
	b.await(`document.querySelector('.stale') === null`)

	b.click("button", "Sign out")
	b.see("#sign-in", "Admin token")
	b.await(`sessionStorage.length === 0 && !document.body.textContent.includes('edge-7')`)
	for _, url := range b.requests {
		if !strings.HasPrefix(url, home) || strings.Contains(url, token(t, node)) {
			t.Errorf("the page fetched %s", url)
		}
	}
}

const troubledSite = `
node_id: edge-7
sessions:
  - {name: cloud, url: %[1]q, client_id: edge-7, mode: exclusive}
  - {name: legacy, url: %[1]q, client_id: inherited}
  - {name: head-office, url: %[2]q, client_id: edge-7-office}
routes:
  - {name: commands, from: cloud, filter: "cmd/#", to: local, on_no_subscriber: dead_letter}
  - {name: telemetry, from: local, filter: "plant/#", to: cloud}
  - {name: recipes, from: legacy, filter: "recipes/#", to: local}
  - {name: reports, from: local, filter: "reports/#", to: head-office}
  - {name: audit, from: cloud, filter: "audit/#", to: head-office}
`

func troubleIsShownAndDeadLettersAreRedriven(t *testing.T, b *browser) {
	upstream := testenv.StartMosquitto(t)
	rig.Connect(t, upstream.Address, rig.ClientOptions{ID: "inherited", Persistent: true}).Subscribe("old/#", 1).Close()
	deadLink := rig.StartProxy(t, upstream.Address)
	deadLink.Down()
	node := rig.Start(t, fmt.Sprintf(troubledSite, upstream.URL(), deadLink.URL()))
	node.WaitSession("cloud", "full")
	device, operator := rig.Connect(t, node.Address, rig.ClientOptions{}), rig.Connect(t, upstream.Address, rig.ClientOptions{})
	for i := range 3 {
		device.Publish("reports/shift", "done")
		operator.Publish("cmd/valve", "open "+strconv.Itoa(i))
	}
	stream := rig.StartStream(t, node.Address, "plant/temp", 20*time.Millisecond)

	signIn(t, b, node)
	b.await(`location.hash === ''`)
	b.see(".problem.bad", "legacy is terminal: baseline_required", "holdfast ledger seed")
	b.see("[data-route=reports]", "local → head-office", "3 queued")
	b.see("#sessions section", "cmd/#active", "Leaseedge-7 · token", "B sent, ", "B received")
	b.await(`parseFloat(document.querySelector('[data-route=telemetry] .rate').textContent) > 0`)
	b.await(`document.querySelectorAll('.lines .moving').length >= 2 && document.querySelectorAll('.lines .down').length === 3`)
	b.see(".problem", "3 dead letters")
	b.resize(1360, 1250)
	b.screenshot("trouble")
	b.resize(400, 1250)
	b.await(`document.documentElement.scrollWidth <= 400`)
	b.screenshot("phone")
	b.resize(1360, 860)
	stream.Stop()

	b.click(".problem a", "Review")
	b.see("tbody tr", "open 0", "open 2", "no_subscriber")
	b.screenshot("dead-letters")
	device.Subscribe("cmd/#", 1)
	b.click("tbody tr:nth-child(3) button", "Redrive")
	b.click("dialog button", "Cancel")
	b.click("tbody tr:nth-child(2) button", "Redrive")
	b.click("dialog button", "Redrive")
	b.see("[role=status]", "Redrove 1 letter.")
	b.click("footer button", "Redrive all 2")
	b.click("dialog button", "Redrive")
	b.see("#results", "Redrove 2 letters.", "No dead letters.")
	device.ExpectPayloads("open 1", "open 0", "open 2")
}

func hostileTextStaysText(t *testing.T, b *browser) {
	const markup = `"><img src=x onerror=document.title='run'><script>document.title='run'</script>`
	const hostile, shown = markup + "\u202e", markup + `\u202e`
	upstream := testenv.StartMosquitto(t)
	node := rig.Start(t, fmt.Sprintf(`
archive: {enabled: true}
sessions: [{name: cloud, url: %q, client_id: %q}]
routes: [{name: down, from: cloud, filter: %q, to: local, on_no_subscriber: dead_letter}]`, upstream.URL(), hostile, hostile))
	node.WaitSession("cloud", "full")
	rig.Connect(t, node.Address, rig.ClientOptions{ID: hostile})
	send := func(address string, retain bool) {
		properties := &paho.PublishProperties{User: paho.UserProperties{{Key: "key" + hostile, Value: "value" + hostile}}}
		rig.Connect(t, address, rig.ClientOptions{}).Send(&paho.Publish{Topic: hostile, Payload: []byte("\x1b" + hostile), QoS: 1, Retain: retain, Properties: properties})
	}
	send(upstream.Address, false)
	send(node.Address, true)
	testenv.Eventually(t, "the letter and the rows", func() bool {
		status := node.Status()
		return status.DeadLetters == 1 && status.Archive.LagMessages == 0
	})

	signIn(t, b, node)
	expectText := func(selector string, texts ...string) {
		t.Helper()
		b.see(selector, texts...)
		b.await(`!document.querySelector('body script, main img, dialog img') && document.title.endsWith('Holdfast') && !/[\u202e\u001b]/.test(document.body.textContent)`)
	}
	expectText("#flow", shown)
	b.click("nav a", "Clients")
	expectText("td", shown)
	b.screenshot("clients")
	b.click("nav a", "Retained")
	expectText("td", `\u001b`+shown)
	b.screenshot("retained")
	for _, page := range []string{"Archive", "Dead letters"} {
		b.click("nav a", page)
		b.see("main h2", page)
		b.click("td button.link", "")
		expectText("dialog", "key"+shown, "value"+shown, `\u001b`+shown)
		b.screenshot("message")
		b.click("dialog button", "Close")
	}
	b.click("nav a", "Archive")
	b.submit("[name=since]", markup)
	expectText("[role=alert]", "<img src=x")

	b.await(`(() => { try { document.body.innerHTML = 'x' } catch (error) { return error instanceof TypeError } })()`)
	b.evaluate("0") // collects the report of that breach
	for _, fault := range b.faults {
		rig.Contains(t, fault, "TrustedHTML")
	}
	b.faults = nil
}

func archiveSearchAndLiveLists(t *testing.T, b *browser) {
	node := rig.Start(t, "archive: {enabled: true}")
	device := rig.Connect(t, node.Address, rig.ClientOptions{ID: "press-1"}).Subscribe("camera", 1)
	device.Publish("camera", "\xff\xd8\x00")
	for i := range 60 {
		device.Publish(fmt.Sprintf("plant/%d/temp", i%2), fmt.Sprintf(`{"reading":%d}`, i))
	}
	testenv.Eventually(t, "the rows", func() bool { return node.Status().Archive.LagMessages == 0 })

	signIn(t, b, node)
	rows := func(count int) { b.await(fmt.Sprintf(`document.querySelectorAll('tbody tr').length === %d`, count)) }
	b.click("nav a", "Archive")
	b.see("tbody tr:first-child", `{"reading":59}`)
	b.screenshot("archive")
	b.click("button", "Older")
	rows(11)
	b.submit("[name=filter]", "+/1/#")
	rows(30)
	b.submit("[name=filter]", "")
	b.submit("[name=prefix]", device.WaitMessages(1)[0].Properties.User.Get("ulid"))
	rows(1)
	b.click("td button.link", "")
	b.see("dialog", "camera", "ff d8 00")
	b.click("dialog button", "Close")

	b.click("nav a", "Clients")
	b.see("tbody tr", "press-1connected")
	rig.Connect(t, node.Address, rig.ClientOptions{ID: "oven-2", Persistent: true}).Close()
	b.see("tbody tr", "oven-2away")
	b.submit("[name=name]", "oven")
	rows(1)
}

func manyRoutesMoveToATable(t *testing.T, b *browser) {
	config := fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge}]\nroutes:\n", testenv.StartMosquitto(t).URL())
	for i := range 30 {
		config += fmt.Sprintf("  - {name: line-%[1]d, from: local, filter: line/%[1]d, to: cloud}\n", i)
	}
	node := rig.Start(t, config)
	rig.Connect(t, node.Address, rig.ClientOptions{}).Publish("line/27", "x")
	signIn(t, b, node)
	b.see("#flow", "Routes: 10 of 30", "line-27")
	b.see("tbody tr", "line-29local → cloud")

	node.WriteConfig(config + "nonsense: 1\n")
	b.see(".problem", "The last reload failed", "nonsense")
	b.screenshot("routes")
}

func demoLink(t *testing.T, b *browser) {
	var output testenv.Output
	output.ShowOnFailure(t, "the demo")
	node := rig.New(t, "")
	cmd := node.Command("demo")
	cmd.Env = append(cmd.Env, "TMPDIR="+t.TempDir())
	demo := testenv.Start(t, cmd, &output)
	link := regexp.MustCompile(`(http://\S+#token=\S+)\s`)
	demo.Await("the console's link", func() bool { return link.MatchString(output.String()) })

	b.open(link.FindStringSubmatch(output.String())[1])
	b.see("header .badge", "full")
	b.await(`document.querySelectorAll('.lines .moving').length >= 2`)
	if *screenshots != "" {
		b.await(`document.querySelector('.spark polyline').points.length > 20`)
		height, _ := strconv.Atoi(b.evaluate(`document.body.offsetHeight`))
		b.resize(1360, height)
		b.screenshot("demo")
	}
	if code := demo.Stop(); code != 0 {
		t.Errorf("the demo exited with %d", code)
	}
}
