package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func (b *browser) rows(count int) {
	b.t.Helper()
	b.await(fmt.Sprintf(`document.querySelectorAll('main tbody tr').length === %d`, count))
}

func (b *browser) closeDialog() {
	b.t.Helper()
	b.click("dialog button", "Close")
}

// onScreen waits until a text is within the window's width, and if wholly is set, its height.
func (b *browser) onScreen(selector, text string, wholly bool) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((box) => box.left >= 0 && box.right <= innerWidth && (!%t || box.top >= 0 && box.bottom <= innerHeight))(%s.getBoundingClientRect())`,
		wholly, visibleWith(selector, text)))
}

func (b *browser) onAPhone(name string, cells ...string) {
	b.t.Helper()
	b.resize(380, 800)
	for _, text := range cells {
		b.onScreen("main td", text, false)
	}
	b.await(`document.documentElement.scrollWidth <= 380 && [...document.querySelectorAll('.scroll')].every((e) => e.scrollWidth <= e.clientWidth)`)
	b.screenshot("phone-" + name)
	b.resize(1360, 860)
}

func retain(c *rig.Client, topic, payload string, qos byte) {
	c.Send(&paho.Publish{Topic: topic, Payload: []byte(payload), QoS: qos, Retain: true})
}

func retainedValuesOpenWhole(t *testing.T, b *browser) {
	node := rig.Start(t, "")
	device := rig.Connect(t, node.Address, rig.ClientOptions{})
	for i := range 205 {
		retain(device, fmt.Sprintf("z/%03d", i), "v", 0)
	}
	binary := "\xff\xd8" + strings.Repeat("\x00", 40_000) + "\xab\xcd"
	retain(device, "a/Photo", binary, 1)
	retain(device, "a/wide", strings.Repeat("語", 100), 1) // its preview has fewer characters than a cell shows
	retain(device, "a/long", strings.Repeat("x", 2<<20)+"the end", 1)
	retain(device, "a/state", `{"id":12345678901234567890,"note":"a, {b}: \"c\"","list":[]}`, 1)

	signIn(t, b, node)
	b.click("nav a", "Retained")
	b.rows(200)
	b.see("td button", "語…", "x…", "binary, 39.1 KiB")
	b.click("td button", "a/long")
	b.click("dialog button", "Show all 2.0 MiB")
	b.see("dialog pre", "xthe end")
	b.closeDialog()
	b.click("td button", "a/state")
	b.click("dialog button", "JSON")
	b.see("dialog pre", "{\n  \"id\": 12345678901234567890,\n  \"note\": \"a, {b}: \\\"c\\\"\",\n  \"list\": []\n}")
	b.screenshot("payload")
	b.closeDialog()
	b.click("td button", "binary")
	b.see("dialog pre", "ff d8 00", "ab cd")
	downloads := t.TempDir()
	b.call("Page.setDownloadBehavior", object{"behavior": "allow", "downloadPath": downloads})
	b.click("dialog button", "Download")
	testenv.Eventually(t, "the download", func() bool {
		content, _ := os.ReadFile(filepath.Join(downloads, "a_Photo.bin"))
		return string(content) == binary
	})
	b.closeDialog()

	b.click("button", "Next")
	b.see("tbody tr", "z/204")
	b.submit("[name=search]", " PHOTO ")
	b.rows(1)
	b.onAPhone("retained", "a/Photo", "binary")
	b.submit("[name=search]", "")
	b.submit("[name=filter]", " z/# ")
	b.click("button", "Delete all 205")
	b.see("dialog", "Delete 205 retained messages?", "z/#")
	retain(device, "z/later", "v", 1)
	b.click("dialog button", "Delete")
	b.see("[role=status]", "Deleted 205 retained messages. 1 that came later stay.")
}

func clientsAreFoundShownAndActedOn(t *testing.T, b *browser) {
	node := rig.Start(t, "admin: {read_token_file: read.token}")
	for i := range 201 {
		rig.Connect(t, node.Address, rig.ClientOptions{ID: fmt.Sprintf("sensor-%03d", i), Persistent: true}).Close()
	}
	stuck := rig.Connect(t, node.Address, rig.ClientOptions{ID: "Historian", Persistent: true, WithholdAcks: true}).Subscribe("plant/#", 1).Subscribe("alarm/+", 0)
	for range 7 {
		stuck.Publish("plant/line1/temp", "21")
	}
	once := rig.Connect(t, node.Address, rig.ClientOptions{ID: "gone"})
	once.Publish("typo", "x")
	once.Close()

	signIn(t, b, node)
	b.click("nav a", "Clients")
	b.rows(200)
	b.click("button", "Next")
	b.see("tbody tr", "sensor-200")
	b.submit("[name=name]", "gone")
	b.click("button", "Show its record")
	b.see("dialog", "no route takes it", "typo")
	b.closeDialog()
	b.submit("[name=name]", "  hISTO ")
	b.rows(1)
	b.onAPhone("clients", "Historian", "· 7")
	b.click("td button", "Historian")
	b.see("dialog", "plant/# QoS 1", "alarm/+ QoS 0", "7 messages", "plant/line1/temp", "sent, and not acknowledged")
	b.screenshot("client")
	b.click("dialog button", "Purge")
	b.see("dialog h2", "Discard 7 queued messages?")
	stuck.Publish("plant/line1/temp", "later")
	b.click("dialog button", "Purge")
	b.see("[role=status]", "Discarded 7 messages. 1 stay.")
	for _, action := range [][2]string{{"Kick", "Disconnected"}, {"Delete", "Deleted the session, and discarded 1 message"}} {
		b.click("td button", "Historian")
		b.click("dialog[open] button", action[0])
		b.click("dialog[open] button.danger", action[0])
		b.see("[role=status]", action[1])
	}
	b.see("#results", "No client matches")

	readToken, _ := os.ReadFile(node.Path("read.token"))
	b.open("http://" + node.AdminAddress + "/?read#token=" + strings.TrimSpace(string(readToken)))
	b.see("header", "read token")
	b.click("nav a", "Clients")
	b.await(`document.querySelectorAll('nav a').length === 2 && document.querySelectorAll('tbody tr').length > 0 && !document.querySelector('td button')`)
}

const refusingSite = `
archive: {enabled: %t}
sessions: [{name: cloud, url: %q, client_id: edge}]
routes:
  - {name: commands, from: cloud, filter: "cmd/#", to: local, on_no_subscriber: dead_letter}
  - {name: telemetry, from: local, filter: "plant/#", to: cloud}
`

func deadLettersAreActedOnAsConfirmed(t *testing.T, b *browser) {
	cloud := rig.New(t, "broker: {acl_file: acl}")
	testenv.WriteFile(t, cloud.Path("acl"), "topic cmd/#\n")
	cloud.Start()
	node := rig.Start(t, fmt.Sprintf(refusingSite, false, cloud.URL()))
	node.WaitSession("cloud", "full")
	device, operator := rig.Connect(t, node.Address, rig.ClientOptions{}), rig.Connect(t, cloud.Address, rig.ClientOptions{})
	park := func(c *rig.Client, topic string, count int) {
		before := node.Status().DeadLetters
		for i := range count {
			c.Publish(topic, "n"+strconv.Itoa(i))
		}
		node.Await("the letters", func() bool { return node.Status().DeadLetters == before+count })
	}
	signIn(t, b, node)
	b.click("nav a", "Dead letters")
	b.see("#results", "No dead letters.")
	park(operator, "cmd/valve", 8)
	b.rows(8)
	b.onAPhone("dead-letters", "cmd/valve", "n0", "Redrive")

	b.click("footer button", "Redrive all 8")
	b.see("dialog", "Redrive all 8 letters?", "every route", "every reason")
	park(operator, "cmd/later", 45)
	device.Subscribe("cmd/valve", 1)
	b.click("dialog button", "Redrive")
	b.see("[role=status]", "Redrove 8 letters.")
	b.rows(45)

	b.evaluate(`scrollTo(0, document.body.scrollHeight)`)
	b.click("tbody tr:last-child button", "Redrive")
	b.click("dialog[open] button", "Redrive")
	b.onScreen("[role=alert]", "no local client subscribes", true)

	park(device, "plant/denied", 2)
	b.submit("[name=route]", " Telemetry ")
	b.rows(2)
	b.click("footer button", "Redrive all that match")
	b.see("dialog[open]", "Redrive 2 letters?", "Routetelemetry")
	b.click("dialog[open] button", "Redrive")
	b.await(`/No letter went through[^]*2 came back|has not answered for all yet/.test(document.getElementById('notice').textContent)`)
	node.Await("the letters to come back", func() bool { return node.Status().DeadLetters == 47 })
	b.click("footer button", "Delete all that match")
	b.click("dialog[open] button", "Delete")
	b.see("#results", "Deleted 2 letters.", "No dead letter matches.")
	if left, delivered := node.Status().DeadLetters, len(device.WaitMessages(8)); left != 45 || delivered != 8 {
		t.Errorf("%d letters left, and %d delivered", left, delivered)
	}
}

func anOutageStatesNothingUnknownAndEnds(t *testing.T, b *browser) {
	nowhere := "mqtt://" + testenv.FreeAddress(t)
	node := rig.Start(t, fmt.Sprintf(refusingSite, false, nowhere))
	// A delivery in flight draws the stop out, so that the page sees its phase.
	device := rig.Connect(t, node.Address, rig.ClientOptions{WithholdAcks: true}).Subscribe("plant/#", 1)
	device.Publish("plant/temp", "21")
	signIn(t, b, node)
	b.see(".tile", "Backlog1")
	b.evaluate(`window.said = ''; new MutationObserver(() => { said += document.body.innerText.replace(/\s+/g, ' ') }).observe(document.body, {subtree: true, childList: true, characterData: true})`)
	node.Stop()
	b.see("#silence", "does not answer", "old")
	b.await(`!/Backlog 0|Log off|Admin token/i.test(said) && !!document.querySelector('.stale') && !document.querySelector('header').textContent.includes('level')`)

	b.click("nav a", "Dead letters")
	b.see("#results", "does not answer")
	node.Start()
	b.see("#results", "No dead letters.")
	b.click("nav a", "Archive")
	b.see("main", "The archive is off")
	node.Kill()
	node.WriteConfig(fmt.Sprintf(refusingSite, true, nowhere))
	node.Start()
	b.see("#results", "No archived message matches")
}

func routesThatLoseOrDrainSaySo(t *testing.T, b *browser) {
	cloud := rig.Start(t, "")
	link := rig.StartProxy(t, cloud.Address)
	link.Down()
	node := rig.Start(t, fmt.Sprintf(`
sessions: [{name: cloud, url: %q, client_id: edge, max_publish_rate: 5, reconnect: {max_delay: 200ms}}]
routes:
  - {name: strict, from: local, filter: strict, to: cloud, max_queued_bytes: 2KiB}
  - {name: lossy, from: local, filter: lossy, to: cloud, max_queued_bytes: 2KiB, overflow: drop_oldest}`, link.URL()))
	device := rig.Connect(t, node.Address, rig.ClientOptions{})
	for range 150 {
		for _, topic := range []string{"strict", "lossy"} {
			_, _ = device.TrySend(&paho.Publish{Topic: topic, Payload: []byte("0123456789"), QoS: 1})
		}
	}
	signIn(t, b, node)
	b.see(".problem.bad", "Route strict is full, and is refusing messages: 22 so far", "Route lossy is dropping messages: 14 overflow")
	b.see("[data-route=strict]", "full, refusing")
	b.await(`!document.body.textContent.includes('are kept')`)
	b.screenshot("losing")
	link.Up()
	b.await(`[...document.querySelectorAll('.route')].some((e) => parseFloat(e.querySelector('.rate').textContent) > 0 && e.textContent.includes('0/s enter'))`)
}

func archivePagesGoBothWays(t *testing.T, b *browser) {
	node := rig.Start(t, "archive: {enabled: true}")
	device := rig.Connect(t, node.Address, rig.ClientOptions{})
	for i := range 120 {
		device.Publish("plant/temp", fmt.Sprintf("<%d>", i))
	}
	node.Await("the rows", func() bool { return node.Status().Archive.LagMessages == 0 })
	signIn(t, b, node)
	b.click("nav a", "Archive")
	b.submit("[name=filter]", "plant/#")
	b.await(`location.hash.includes('filter') && !document.querySelector('[aria-busy]')`)
	b.await(visibleWith("button", "Older") + ".focus() === undefined")
	for _, first := range []string{"<69>", "<19>", "<19>"} {
		b.pressEnter(0)
		b.see("tbody tr:first-child", first)
	}
	b.call("Page.reload", nil)
	b.await(`performance.getEntriesByType('navigation')[0].type === 'reload' && document.querySelector('[name=filter]').value === 'plant/#'`)
	b.see("tbody tr:first-child", "<19>")
	b.click("button", "Newer")
	b.see("tbody tr:first-child", "<69>")
	b.evaluate("history.back()")
	b.see("tbody tr:first-child", "<19>")
	b.onAPhone("archive", "plant/temp", "<19>")

	b.click("td button.link", "")
	copied, _ := strconv.Unquote(b.evaluate(visibleWith("dialog dd", "UTC") + ".textContent"))
	b.closeDialog()
	b.submit("[name=since]", copied)
	b.see("tbody tr:first-child", "<119>")

	b.click("nav a", "SQL")
	run := func(statement string) {
		b.typeInto("[name=sql]", statement)
		b.pressEnter(controlKey)
	}
	run("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n")
	b.click("button", "Stop")
	b.see("#results", "Stopped.")
	run("DELETE FROM msg")
	b.see("[role=alert]", "read-only")
	run("SELECT topic, count(*) AS messages FROM msg GROUP BY topic")
	b.see("tbody tr", "plant/temp120")
	b.screenshot("sql")
}

func liveTopicsTraceAndExplain(t *testing.T, b *browser) {
	cloud := rig.Start(t, "")
	node := rig.New(t, fmt.Sprintf(refusingSite, false, cloud.URL())+"node_id: edge-7\nbroker: {acl_file: plant.acl}")
	testenv.WriteFile(t, node.Path("plant.acl"), "topic #\ntopic deny plant/+/recipe\n")
	node.Start()
	node.WaitSession("cloud", "full")
	rig.Connect(t, node.Address, rig.ClientOptions{ID: "historian", Persistent: true}).Subscribe("plant/#", 1)
	press := rig.Connect(t, node.Address, rig.ClientOptions{ID: "press-1"})
	publish := func() {
		for _, topic := range []string{"plant/line1/temp", "plant/line1/recipe", "Plant/line1/speed"} {
			_, _ = press.TrySend(&paho.Publish{Topic: topic, Payload: []byte("21.5"), QoS: 1})
		}
	}
	signIn(t, b, node)
	b.click("nav a", "Topics")
	b.see("#results", "Live.")
	publish()
	b.see("tbody tr", "plant/line1/temp21.5press-1", "1 refused")
	b.click("button", "Publish…")
	b.typeInto("dialog [name=topic]", "plant/note")
	b.typeInto("dialog [name=payload]", "by hand")
	b.click("dialog button", "Publish")
	b.see("#results", "Published.", "plant/noteby hand")
	b.screenshot("topics")

	b.open("http://" + node.AdminAddress + "/#trace?client=press-1")
	b.see("main h2", "Trace")
	b.see("#results", "Live.")
	publish()
	b.see("tbody tr", "acknowledgedplant/line1/temproute telemetry", "acknowledgedplant/line1/temphistorian", "plant.acl:2: topic deny plant/+/recipe", "no route takes it")
	b.resize(1360, 660)
	b.screenshot("trace")
	b.resize(1360, 860)
	b.click("button", "Pause")
	b.see("#results", "Paused")

	b.click("nav a", "Explain")
	b.submit("[name=topic]", "plant/line1/temp")
	b.see("#results", "It would be routed on route telemetry. 1 local client would get it.", "plant.acl:1: topic #", "outage: yes", "historian")
	b.screenshot("explain")
}
