package prose

// A Grid is the content of a table. Each row has a cell for each column.
type Grid struct {
	Columns []Column
	Rows    [][]string
}

// A Column is the header of some cells, and says what they hold.
type Column struct {
	Header string
	// Figures is set if the cells are numbers, which a view may align to the right.
	Figures bool
}

// Words returns a column of names or remarks.
func Words(header string) Column { return Column{Header: header} }

// Figures returns a column of numbers. A cell may have a word in the place of a number, such as "unknown".
func Figures(header string) Column { return Column{Header: header, Figures: true} }

// Lines returns the headers as a row, and then the other rows.
func (g Grid) Lines() [][]string {
	headers := make([]string, len(g.Columns))
	for i, c := range g.Columns {
		headers[i] = c.Header
	}
	return append([][]string{headers}, g.Rows...)
}
