// Package docs_test checks that the manual's links lead somewhere.
package docs_test

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/russross/blackfriday/v2"

	"github.com/memphase/memphase/internal/testenv"
)

func TestLinksResolve(t *testing.T) {
	root := os.DirFS(testenv.Root(t))
	pages := glob(t, root, "*.md", "docs/*.md", "docs/*/*.md")
	if !slices.Contains(pages, "README.md") {
		t.Fatalf("the pages are only %q", pages)
	}
	for _, name := range pages {
		for _, link := range brokenLinks(t, root, name) {
			t.Errorf("%s links to %s, which does not exist", name, link)
		}
	}
}

func TestDeployFilesNameRealPages(t *testing.T) {
	root := os.DirFS(testenv.Root(t))
	mentions := 0
	for _, name := range glob(t, root, "deploy/*/*") {
		for _, page := range regexp.MustCompile(`docs/[\w/-]+\.md`).FindAllString(string(read(t, root, name)), -1) {
			mentions++
			if _, err := fs.Stat(root, page); err != nil {
				t.Errorf("%s names a page: %v", name, err)
			}
		}
	}
	if mentions == 0 {
		t.Error("no file names a page")
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	root := fstest.MapFS{
		"README.md": {Data: []byte("# Does `empty_cache` help?\n\n## Limits\n\n## Limits\n\n```\n# comment\n```\n")},
		"docs/a.md": {Data: []byte("# Top\n\n[a](#top) [b](../README.md#does-empty_cache-help) [c](../README.md#limits-1)\n" +
			"[d](https://example.com/x) [e](#bottom) [f](../README.md#comment) ![g](gone.png)\n\n| A |\n|---|\n| [h](b.md) |\n")},
	}
	want := []string{"#bottom", "../README.md#comment", "gone.png", "b.md"}
	if got := brokenLinks(t, root, "docs/a.md"); !slices.Equal(got, want) {
		t.Errorf("the broken links are %q, want %q", got, want)
	}
}

// brokenLinks returns the relative links of a page whose file or heading does not exist.
func brokenLinks(t *testing.T, root fs.FS, name string) []string {
	var broken []string
	for _, node := range nodesOf(parse(t, root, name), blackfriday.Link, blackfriday.Image) {
		link, err := url.Parse(string(node.Destination))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if link.IsAbs() {
			continue
		}
		target := name
		if link.Path != "" {
			target = path.Join(path.Dir(name), link.Path)
		}
		_, err = fs.Stat(root, target)
		if err != nil || link.Fragment != "" && !slices.Contains(anchors(parse(t, root, target)), link.Fragment) {
			broken = append(broken, string(node.Destination))
		}
	}
	return broken
}

var punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchors names a page's headings as GitHub does.
func anchors(page *blackfriday.Node) []string {
	var names []string
	earlier := make(map[string]int)
	for _, heading := range nodesOf(page, blackfriday.Heading) {
		var text []byte
		for _, part := range nodesOf(heading, blackfriday.Text, blackfriday.Code) {
			text = append(text, part.Literal...)
		}
		name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(text)), ""), " ", "-")
		if earlier[name]++; earlier[name] > 1 {
			name += "-" + strconv.Itoa(earlier[name]-1)
		}
		names = append(names, name)
	}
	return names
}

func nodesOf(tree *blackfriday.Node, types ...blackfriday.NodeType) []*blackfriday.Node {
	var nodes []*blackfriday.Node
	tree.Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
		if entering && slices.Contains(types, node.Type) {
			nodes = append(nodes, node)
		}
		return blackfriday.GoToNext
	})
	return nodes
}

func parse(t *testing.T, root fs.FS, name string) *blackfriday.Node {
	return blackfriday.New(blackfriday.WithExtensions(blackfriday.CommonExtensions)).Parse(read(t, root, name))
}

func read(t *testing.T, root fs.FS, name string) []byte {
	text, err := fs.ReadFile(root, name)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func glob(t *testing.T, root fs.FS, patterns ...string) []string {
	var names []string
	for _, pattern := range patterns {
		matches, err := fs.Glob(root, pattern)
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, matches...)
	}
	return names
}
