module scorecard

go 1.24
