package openstack

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
)

// findImage takes a name or an id. It does not choose between images of one name, since
// anyone who shares an image with the project could otherwise choose what brokers run.
func (s *session) findImage(ctx context.Context, reference string) (*images.Image, error) {
	if reference == "" {
		return nil, errors.New("no image is named: set schedule.images")
	}
	query := images.ListOpts{Name: reference}
	if uuidPattern.MatchString(reference) {
		query = images.ListOpts{ID: reference}
	}
	list, err := collect(ctx, images.List(s.image, query), images.ExtractImages)
	if err != nil {
		return nil, failed("list images", err)
	}
	image, err := only("image", reference, list, func(image images.Image) bool { return image.ID == reference || image.Name == reference })
	if err == nil && image.Status != images.ImageStatusActive {
		return nil, fmt.Errorf("image %q is %s, not active", reference, printable(string(image.Status)))
	}
	return image, err
}

// findFlavor takes a name or an id.
func (s *session) findFlavor(ctx context.Context, reference string) (*flavors.Flavor, error) {
	list, err := collect(ctx, flavors.ListDetail(s.compute, nil), flavors.ExtractFlavors)
	if err != nil {
		return nil, failed("list flavors", err)
	}
	return only("flavor", reference, list, func(flavor flavors.Flavor) bool { return flavor.ID == reference || flavor.Name == reference })
}

func only[T any](kind, reference string, list []T, matches func(T) bool) (*T, error) {
	list = slices.DeleteFunc(list, func(item T) bool { return !matches(item) })
	switch len(list) {
	case 0:
		return nil, fmt.Errorf("the project has no %s %q", kind, reference)
	case 1:
		return &list[0], nil
	}
	return nil, fmt.Errorf("%d %ss are called %q: give the id of one", len(list), kind, reference)
}
