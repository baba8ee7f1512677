"""A period's shares as a consortium pays by them: lines, amounts, a CSV file and pages."""
