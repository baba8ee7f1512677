"""Reading handwritten digits with scikit-learn's logistic regression."""
