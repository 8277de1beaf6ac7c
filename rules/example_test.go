package rules_test

import (
	"context"
	"fmt"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

func Example() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	set, err := rules.New(lim, &rules.Config{Rules: []rules.Rule{
		{Name: "global", Limit: allot.TokenBucket(1000, time.Second)},
		{Name: "login", Match: rules.Match{"path": {"/login"}}, By: []string{"ip"}, Limit: allot.TokenBucket(1, time.Hour)},
	}})
	if err != nil {
		panic(err)
	}

	for range 2 {
		result, _ := set.Allow(context.Background(), rules.Attributes{"ip": "192.0.2.7", "path": "/login"})
		fmt.Println(result.Allowed, result.Rule.Name())
		result.Done()
	}
	// Output:
	// true login
	// false login
}

func ExampleParse() {
	_, err := rules.Parse("rules.yaml", []byte("rules:\n  - name: api\n    limit: 100/month\n"))
	fmt.Println(err)
	// Output: rules.yaml:3: rule "api": limit: months differ in length; add "kind: calendar", or count per 30d
}

// loggedRequest prints the rules that it meets.
type loggedRequest struct{ rules.Attributes }

func (loggedRequest) Met(hit rules.Hit) { fmt.Println(hit.Rule.Name(), hit.Key) }

func ExampleObserver() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	set, _ := rules.New(lim, &rules.Config{Rules: []rules.Rule{{Name: "api", By: []string{"user"}, Limit: allot.TokenBucket(9, time.Second)}}})

	result, _ := set.Allow(context.Background(), loggedRequest{rules.Attributes{"user": "kim"}})
	result.Done()
	// Output: api kim
}
