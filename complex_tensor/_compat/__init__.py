"""All use of private torch API and every version difference, in a module per topic."""
