echo spare
