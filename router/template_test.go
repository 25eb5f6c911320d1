package router

import (
	"slices"
	"strings"
	"testing"
)

func TestTemplate(t *testing.T) {
	for _, c := range []struct{ filter, template, topic, want string }{
		{"plant/+/+/#", "site1/{2}/{#}", "plant/a/b/c/d", "site1/b/c/d"},
		{"plant/+/+/#", "site1/{2}/{#}", "plant/a/b", "site1/b"},
		{"plant/+/+/#", "site1/{2}/{#}", "plant/a/b/", "site1/b/"},
		{"$share/g/+/x/+", "{2}-{1}/{1}", "a/x/b", "b-a/a"},
		{"a/+", "b/{1}/c", "a/", "b//c"},
		{"a/#", "b/{#}/c", "a", "b/c"},
		{"a/#", "{#}/c", "a", "c"},
		{"a/#", "{#}", "a", ""},
		{"#", "all/{#}", "/a", "all//a"},
		{"a/+", "{{{1}}}", "a/{#}", "{{#}}"},
		{"a/+", "fixed", "a/b", "fixed"},
		{"a/+", "b/{1}", "other", ""},
	} {
		route := Route{Filter: c.filter, Topic: c.template}
		if err := ValidateTemplate(c.template, c.filter); err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if got := route.Rewrite(c.topic); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestInvalidTemplates(t *testing.T) {
	for template, want := range map[string]string{
		"{2}": "has 1", "{#}": "has none", "{0}": "no placeholder", "{name}": "{name} is no", "{1": "no placeholder",
		"1}": "no placeholder", "{+1}": "no placeholder", "b/+": "cannot hold", "b/#": "cannot hold", "a\x00": "NUL",
	} {
		if err := ValidateTemplate(template, "a/+"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", template, err)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("a/+/#", "b/{1}x/{#}/{{", "a/b/c")
	f.Fuzz(func(t *testing.T, filter, template, topic string) {
		if ValidateFilter(filter) != nil || ValidateTemplate(template, filter) != nil || ValidateTopic(topic) != nil {
			return
		}
		route := Route{Filter: filter, Topic: template}
		got := route.Rewrite(topic)
		if ValidateTopic(got) == nil && !strings.HasPrefix(got, "$") && !Match(route.DestinationFilter(), got) {
			t.Fatalf("%q does not match %q", route.DestinationFilter(), got)
		}
	})
}

func TestFilterList(t *testing.T) {
	list := NewFilterList("b/#", "a/+", "b/#")
	if list != NewFilterList("a/+", "b/#") || !slices.Equal(list.Filters(), []string{"a/+", "b/#"}) || NewFilterList() != (FilterList{}) {
		t.Fatalf("the list is %q", list.Filters())
	}
	if !list.Match("a/x") || !list.Match("b") || list.Match("a/x/y") || (FilterList{}).Match("a") {
		t.Fatal("a wrong match")
	}
}

func TestDeliveryQoS(t *testing.T) {
	for route, want := range map[Route][3]byte{
		{QoS: 1}: {0, 1, 1}, {QoS: 2, MinQoS: 1}: {1, 1, 2}, {}: {},
		{QoS: 2, ExactlyOnce: true}: {0, 2, 2}, {QoS: 2, MinQoS: 1, ExactlyOnce: true}: {2, 2, 2},
	} {
		if got := [3]byte{route.DeliveryQoS(0), route.DeliveryQoS(1), route.DeliveryQoS(2)}; got != want {
			t.Errorf("%+v gives %v", route, got)
		}
	}
}
